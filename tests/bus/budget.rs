//! A budget in bytes.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use flintbus::{BuildError, Bus, Overflow, PostErrorKind, RecvError};
use futures::executor::block_on;

use crate::kinds::{KINDS, Kind};
use crate::support::*;

/// A bus on which each event weighs its own value.
fn by_value(budget: usize) -> Bus<u64> {
    let bus = Bus::builder()
        .capacity(64)
        .max_bytes(budget, |&event| event as usize);
    let bus = bus.build().unwrap();
    bus.start().unwrap();
    bus
}

/// A bus whose budget is this many payloads.
fn by_count(budget: usize, history: usize) -> Bus<Payload> {
    let bus = Bus::builder()
        .capacity(256)
        .history(history)
        .max_bytes(budget * 100, |_| 100);
    let bus = bus.build().unwrap();
    bus.start().unwrap();
    bus
}

#[test]
fn a_lossless_listener_is_full_when_its_backlog_weighs_the_budget() {
    let bus = by_value(100);
    let mut receiver = bus.listener("slow").subscribe().unwrap();
    bus.try_post_batch([60, 40, 0]).unwrap();
    let refused = bus.try_post(1).unwrap_err();
    assert_eq!(
        (refused.kind(), refused.listener()),
        (PostErrorKind::Full, Some("slow"))
    );
    assert_eq!(
        bus.try_post_vital(1).unwrap_err().kind(),
        PostErrorKind::Full
    );
    assert_eq!(*receiver.recv().unwrap(), 60);
    assert_eq!(bus.try_post_batch([30, 30, 1]).unwrap_err().accepted(), 2);
    assert_eq!(received(&mut receiver), events([40, 0, 30, 30]));
    // Events that weigh nothing still fill the capacity and its slack.
    assert_eq!(bus.try_post_batch([0; 200]).unwrap_err().accepted(), 96);
}

#[test]
fn a_drop_newest_receiver_keeps_no_payloads_once_it_has_read_its_last_gap() {
    let (bus, drops) = (by_count(20, 0), Drops::default());
    let listener = bus.listener("late").overflow(Overflow::DropNewest);
    let mut receiver = listener.subscribe().unwrap();
    (0..100).for_each(|_| bus.try_post(drops.payload()).unwrap());
    (0..20).for_each(|_| drop(receiver.recv().unwrap()));
    assert_eq!(receiver.recv().err(), Some(RecvError::Gap(80)));
    assert_eq!(drops.alive(), 0);
}

#[test]
fn an_event_that_is_heavier_than_the_budget_passes_alone() {
    for overflow in POLICIES {
        let bus = by_value(100);
        let mut receiver = bus.listener("any").overflow(overflow).subscribe().unwrap();
        for heavy in [101, u64::MAX] {
            bus.try_post(heavy).unwrap();
            assert_eq!(received(&mut receiver), events([heavy]));
        }
        bus.try_post(500).unwrap();
        assert_eq!(bus.try_post(1).is_err(), overflow == Overflow::Block);
        let expected = match overflow {
            Overflow::Block => vec![Call::Event(500)],
            Overflow::DropNewest => vec![Call::Event(500), Call::Gap(1)],
            Overflow::DropOldest => vec![Call::Gap(1), Call::Event(1)],
        };
        assert_eq!(received(&mut receiver), expected);
    }
}

#[test]
fn a_heavy_post_that_waits_is_not_overtaken_by_light_ones() {
    let (bus, wakes) = (by_value(100), Arc::default());
    let mut receiver = bus.listener("slow").subscribe().unwrap();
    bus.post(50).unwrap();
    let mut posts = [90, 5].map(|event| Box::pin(bus.post_async(event)));
    assert!(
        posts
            .iter_mut()
            .all(|post| poll_once(post.as_mut(), &wakes).is_pending())
    );
    assert_eq!(received(&mut receiver), events([50]));
    assert!(
        posts
            .iter_mut()
            .all(|post| poll_once(post.as_mut(), &wakes).is_ready())
    );
    assert_eq!(received(&mut receiver), events([90, 5]));
}

#[test]
fn every_kind_of_lossless_listener_gets_events_of_all_weights_from_many_posters() {
    for kind in KINDS.into_iter().chain([Kind::Batched(64)]) {
        let bus = by_value(100);
        let listener = Observed::new(kind, bus.listener("first"));
        let later = Observed::new(
            Kind::Batched(64),
            listener.handle.precede(bus.listener("later")),
        );
        std::thread::scope(|scope| {
            for _ in 0..3 {
                scope.spawn(|| {
                    bus.post_batch_timeout((0..150).map(|n| n * 37 % 150), WATCHDOG)
                        .unwrap()
                });
            }
        });
        bus.stop();
        assert_eq!(
            later.seen().iter().sum::<u64>(),
            3 * (0..150).sum::<u64>(),
            "{kind:?}"
        );
    }
}

#[test]
fn a_post_that_waits_for_the_logic_ends_the_journals_open_batch() {
    let bus = by_value(100);
    // The logic takes the place that this leaves, and so is the first listener that a post looks at.
    let placeholder = bus.listener("placeholder").subscribe().unwrap();
    let journal = Observed::new(Kind::Batched(64), bus.listener("journal"));
    drop(placeholder);
    let logic = Observed::new(Kind::Thread, journal.handle.precede(bus.listener("logic")));
    for _ in 0..10 {
        bus.post_timeout(40, WATCHDOG).unwrap();
        // This makes it likely that the journal is asleep, with the event in its batch.
        std::thread::sleep(Duration::from_millis(2));
        block_on(bus.post_async(70)).unwrap();
    }
    bus.stop();
    logic.assert_saw([40, 70].repeat(10));
}

#[test]
fn every_kind_of_stuck_listener_holds_no_more_than_the_stated_bound() {
    for (kind, overflow) in pairs(KINDS.into_iter().chain([Kind::Batched(64)]), DROPPING) {
        let (bus, latch, drops) = (by_count(16, 0), Latch::default(), Drops::default());
        let stuck = Observed::behind(kind, bus.listener("stuck").overflow(overflow), &latch);
        let bound = if overflow == Overflow::DropNewest {
            3 * 16
        } else {
            2 * 16
        };
        for _ in 0..1000 {
            bus.post(drops.payload()).unwrap();
            assert!(drops.alive() <= bound, "{} are alive", drops.alive());
        }
        latch.open();
        bus.flush(WATCHDOG).unwrap();
        stuck.assert_accounted(1000);
        let kept = Vec::from_iter(if overflow == Overflow::DropNewest {
            0..16
        } else {
            984..1000
        });
        assert!(
            kept.iter().all(|event| stuck.seen().contains(event)),
            "{:?}",
            stuck.seen()
        );
        assert_eq!(drops.alive(), 0);
    }
}

#[test]
fn the_history_is_cut_to_the_budget() {
    for overflow in POLICIES {
        let (bus, drops) = (by_count(16, 100), Drops::default());
        bus.post_batch((0..500).map(|_| drops.payload())).unwrap();
        assert_eq!(drops.alive(), 16);
        let mut late = bus
            .listener("late")
            .overflow(overflow)
            .from_history()
            .subscribe()
            .unwrap();
        assert_eq!(received(&mut late), events(484..500));
    }
}

#[test]
fn the_vital_events_that_a_stuck_listener_holds_weigh_no_more_than_the_budget() {
    for overflow in DROPPING {
        let (bus, drops) = (by_count(16, 0), Drops::default());
        let mut stuck = bus
            .listener("stuck")
            .overflow(overflow)
            .subscribe()
            .unwrap();
        let mut vital = Vec::new();
        while bus.try_post_vital(drops.payload()).is_ok() {
            vital.push(Call::Event(bus.stats().accepted - 1));
            bus.try_post_batch((0..20).map(|_| drops.payload()))
                .unwrap();
        }
        assert_eq!(vital.len(), 16);
        let seen = received(&mut stuck);
        assert!(vital.iter().all(|event| seen.contains(event)));
        bus.try_post_vital(drops.payload()).unwrap();
    }
}

#[test]
fn each_event_is_weighed_once_however_it_is_posted_and_however_long_it_waits() {
    let weighed = Arc::new(AtomicUsize::new(0));
    let count = weighed.clone();
    let weigh = move |_: &u64| count.fetch_add(1, SeqCst).min(1);
    let bus = Bus::builder().max_bytes(2, weigh).build().unwrap();
    bus.listener("any").spawn(|_: &u64| ()).unwrap();
    bus.start().unwrap();
    bus.post_batch(0..100).unwrap();
    bus.post_slice(&[0; 100]).unwrap();
    block_on(bus.post_batch_async(0..100)).unwrap();
    (0..100).for_each(|event| bus.post_vital(event).unwrap());
    bus.sole_poster().unwrap().post_batch(0..100).unwrap();
    assert_eq!(weighed.load(SeqCst), 500);
}

#[test]
fn the_budget_holds_before_the_start_and_cannot_be_zero() {
    let with_budget = |bytes| Bus::<u64>::builder().max_bytes(bytes, |_| 40).build();
    let refused = with_budget(100).unwrap().post_batch(0..10).unwrap_err();
    assert_eq!(
        (refused.kind(), refused.accepted()),
        (PostErrorKind::NotStarted, 2)
    );
    assert_eq!(with_budget(0).unwrap_err(), BuildError::ZeroBudget);
}

#[test]
fn a_drop_newest_listener_keeps_the_events_that_were_posted_before_it_and_the_start() {
    for pushes_out in [10, 100] {
        let builder = Bus::builder().max_bytes(100, |&(_, weight): &(u64, usize)| weight);
        let bus = builder.build().unwrap();
        bus.post_batch((0..10).map(|id| (id, 10))).unwrap();
        let listener = bus.listener("").overflow(Overflow::DropNewest);
        let mut receiver = listener.subscribe().unwrap();
        bus.start().unwrap();
        bus.post((10, pushes_out)).unwrap();
        let kept = std::iter::from_fn(|| receiver.try_recv().ok().map(|event| event.0));
        assert_eq!(Vec::from_iter(kept), Vec::from_iter(0..10));
        assert_eq!(receiver.stats().dropped, 1);
    }
}
