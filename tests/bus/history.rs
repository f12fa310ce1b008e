//! Sequence numbers, and the history for listeners that come late.

use flintbus::{Overflow, RecvError};

use crate::kinds::KINDS;
use crate::support::*;

#[test]
fn sequence_numbers_count_accepted_events_and_go_on_across_gaps() {
    let bus = started(8);
    bus.post_batch(0..5u64).unwrap();
    let mut receiver = bus
        .listener("late")
        .overflow(Overflow::DropOldest)
        .subscribe()
        .unwrap();
    bus.post_vital(5).unwrap();
    bus.post_batch(6..100).unwrap();
    assert_eq!(receiver.recv().unwrap().sequence(), 5);
    assert_eq!(receiver.recv().unwrap_err(), RecvError::Gap(82));
    let mut next = 88;
    while let Ok(events) = receiver.try_recv_many(3) {
        assert_eq!((events.sequence(), events[0]), (next, next));
        next += events.len() as u64;
    }
    assert_eq!(next, 100);
}

#[test]
fn a_late_receiver_gets_exactly_the_last_events_however_they_lie_in_the_ring() {
    for (history, overflow) in pairs([1, 3, 8, 50], POLICIES) {
        let bus = with_history(8, history as usize);
        for posted in 0..120u64 {
            let late = bus.listener("late").overflow(overflow);
            let mut late = late.from_history().subscribe().unwrap();
            let mut live = bus.listener("live").subscribe().unwrap();
            if posted % 9 == 0 {
                bus.post_vital(posted)
            } else {
                bus.post(posted)
            }
            .unwrap();
            assert_eq!(
                received(&mut late),
                events(posted.saturating_sub(history)..=posted)
            );
            assert_eq!(received(&mut live), events([posted]));
        }
    }
}

#[test]
fn the_history_takes_up_none_of_a_late_listeners_capacity() {
    for (kind, overflow) in pairs(KINDS, POLICIES) {
        let (bus, latch) = (with_history(8, 50), Latch::default());
        bus.post_batch(0..203u64).unwrap();
        let late = Observed::behind(
            kind,
            bus.listener("late").overflow(overflow).from_history(),
            &latch,
        );
        bus.try_post_batch(203..211).unwrap();
        assert_eq!(late.handle.stats().lag, 58);
        latch.open();
        bus.flush(WATCHDOG).unwrap();
        late.assert_saw(153..211);
        late.assert_accounted(58);
    }
}

#[test]
fn a_late_listener_has_no_hole_and_no_repeat_while_posts_race_it() {
    let bus = with_history(16, 40);
    std::thread::scope(|scope| {
        scope.spawn(|| bus.post_batch(0u64..).unwrap_err().discard());
        for _ in 0..500 {
            let before = bus.stats().accepted;
            let mut late = bus.listener("late").from_history().subscribe().unwrap();
            let after = bus.stats().accepted;
            let first = *late.recv().unwrap();
            assert!((before.saturating_sub(40)..=after).contains(&first));
            assert!((1..80).all(|later| *late.recv().unwrap() == first + later));
        }
        bus.stop();
    });
}

#[test]
fn promise_8_only_the_history_stays_after_a_flush_and_nothing_after_the_stop() {
    for has_listener in [false, true] {
        let (bus, drops) = (with_history(64, 10), Drops::default());
        if has_listener {
            bus.listener("live").spawn(|_: &Payload| ()).unwrap();
        }
        for _ in 0..20 {
            bus.post_batch((0..36).map(|_| drops.payload())).unwrap();
            bus.post_vital(drops.payload()).unwrap();
            bus.flush(WATCHDOG).unwrap();
            assert_eq!(drops.alive(), 10);
        }
        bus.stop();
        assert_eq!(drops.alive(), 0);
    }
}

#[test]
fn a_late_receiver_keeps_its_history_past_later_posts_flushes_and_the_stop() {
    let (bus, drops) = (with_history(8, 20), Drops::default());
    bus.post_batch((0..50).map(|_| drops.payload())).unwrap();
    let late = bus.listener("late").overflow(Overflow::DropNewest);
    let mut late = late.from_history().subscribe().unwrap();
    bus.post_batch((0..500).map(|_| drops.payload())).unwrap();
    assert!(bus.flush(BRIEFLY).is_err());
    drop(bus);
    assert!(received(&mut late).starts_with(&events(30..58)));
    assert_accounted(&late.stats(), 520);
    assert_eq!(drops.alive(), 0);
}
