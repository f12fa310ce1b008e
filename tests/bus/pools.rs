//! Workers that share one listener's events.

use std::collections::HashMap;
use std::io;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Barrier};

use flintbus::{Listener, Overflow};

use crate::kinds::Kind;
use crate::support::*;

#[test]
fn equal_keys_go_to_one_worker_in_order_and_all_workers_get_some() {
    let bus = started(64);
    let pool = bus.listener("pool").by_key(|event| event % 100);
    let pool = pool.spawn_pool(4, |_| Recorder::default()).unwrap();
    bus.post_batch(0..10_000).unwrap();
    let (mut owners, mut handled) = (HashMap::new(), 0);
    for (index, worker) in pool.into_inner().unwrap().iter().enumerate() {
        let events = worker.events();
        assert!(events.is_sorted() && events.len() >= 1000);
        assert!(
            events
                .iter()
                .all(|event| *owners.entry(event % 100).or_insert(index) == index)
        );
        assert!(worker.calls().ends_with(&[Call::Flush, Call::Stop]));
        handled += events.len();
    }
    assert_eq!(handled, 10_000);
}

#[test]
fn all_workers_run_at_once_also_on_a_ring_with_little_room() {
    for (capacity, warm_up) in pairs([4, 4096], [0, 5000]) {
        let (bus, together) = (started(capacity), Arc::new(Barrier::new(4)));
        let worker = |_| {
            let together = together.clone();
            move |meets: &bool| _ = meets.then(|| together.wait())
        };
        bus.listener("pool").spawn_pool(4, worker).unwrap();
        // After quick events, the pool takes long runs of them.
        bus.post_batch(std::iter::repeat_n(false, warm_up)).unwrap();
        bus.post_batch_timeout([true; 40], WATCHDOG).unwrap();
        bus.flush(WATCHDOG).unwrap();
    }
}

#[test]
fn free_workers_get_events_although_others_are_stuck_in_long_runs() {
    const WARM_UP: u64 = 3000;
    for _ in 0..10 {
        let (bus, latch) = (started(64), Latch::default());
        let handled = Arc::new(AtomicU64::new(0));
        let worker = |_| {
            let (gate, handled) = (latch.clone(), handled.clone());
            move |event: &u64| match event.checked_sub(WARM_UP) {
                Some(0 | 16 | 32 | 48) => gate.pass_within(2 * WATCHDOG),
                _ => _ = handled.fetch_add(1, Relaxed),
            }
        };
        bus.listener("pool").spawn_pool(5, worker).unwrap();
        bus.post_batch_timeout(0..WARM_UP + 80, WATCHDOG).unwrap();
        eventually(|| handled.load(Relaxed) == WARM_UP + 76);
        latch.open();
    }
}

#[test]
fn one_stuck_worker_keeps_no_event_from_the_others() {
    for kind in [Kind::Pool, Kind::KeyedPool] {
        let (bus, latch) = (started(1024), Latch::default());
        let gate = latch.clone();
        let pool = Observed::running(kind, bus.listener("pool"), move |event| {
            if event == 0 {
                gate.pass();
            }
            Ok(())
        });
        bus.post_batch(0..900u64).unwrap();
        // With a key, about a third of the events are the stuck worker's own.
        let others = if kind == Kind::Pool { 900 } else { 500 };
        eventually(|| pool.seen().len() >= others);
        assert_eq!(blamed(bus.flush(BRIEFLY)).0, ["pool"]);
        latch.open();
        bus.flush(WATCHDOG).unwrap();
        pool.assert_saw(0..900);
    }
}

#[test]
fn a_gap_is_told_to_one_worker_or_with_a_key_to_all() {
    for (overflow, is_keyed) in pairs(DROPPING, [false, true]) {
        let (bus, latch) = (started(8), Latch::default());
        let pool = bus.listener("pool").overflow(overflow);
        let pool = if is_keyed {
            pool.by_key(|&event| event)
        } else {
            pool
        };
        let pool = pool.spawn_pool(3, |_| Recorder::behind(&latch)).unwrap();
        bus.post_batch(0..1000).unwrap();
        latch.open();
        let dropped = pool.detach().dropped;
        let missed = |call| {
            if let Call::Gap(missed) = call {
                missed
            } else {
                0
            }
        };
        let told = |worker: Recorder| worker.calls().into_iter().map(missed).sum();
        let told: Vec<u64> = pool.into_inner().unwrap().into_iter().map(told).collect();
        assert!(dropped > 900);
        match is_keyed {
            true => assert_eq!(told, [dropped; 3]),
            false => assert_eq!(told.iter().sum::<u64>(), dropped),
        }
    }
}

#[test]
fn a_flush_reaches_every_worker_after_its_events_and_reports_the_one_that_fails() {
    struct Disk(usize, Recorder);
    impl Listener<u64> for Disk {
        fn on_event(&mut self, event: &u64) {
            self.1.on_event(event);
        }
        fn on_flush(&mut self) -> io::Result<()> {
            self.1.on_flush()?;
            if self.0 == 1 {
                Err(io::ErrorKind::StorageFull.into())
            } else {
                Ok(())
            }
        }
    }

    let (bus, workers) = (started(64), [(); 3].map(|()| Recorder::default()));
    bus.listener("disks")
        .spawn_pool(3, |index| Disk(index, workers[index].clone()))
        .unwrap();
    bus.post_batch(0..1000).unwrap();
    assert_failed(bus.flush(WATCHDOG), "disks");
    assert!(
        workers
            .iter()
            .all(|worker| worker.calls().last() == Some(&Call::Flush))
    );
    assert!(bus.stop().listeners[0].flush_error.is_some());
}

#[test]
fn a_key_that_panics_is_a_failure_on_that_event() {
    let bus = started(8);
    let key = |&event: &u64| {
        if event == 3 {
            quiet_panic("key")
        } else {
            event
        }
    };
    let pool = Observed::new(Kind::Pool, bus.listener("pool").by_key(key));
    let later = Observed::new(Kind::Thread, pool.handle.precede(bus.listener("later")));
    bus.post_batch(0..6).unwrap();
    assert_failed(bus.flush(WATCHDOG), "pool");
    pool.assert_saw([0, 1, 2, 4, 5]);
    later.assert_saw([0, 1, 2, 4, 5]);
}

#[test]
fn a_pool_that_drops_its_oldest_events_goes_on_around_a_stuck_worker() {
    let (bus, latch) = (started(8), Latch::default());
    let (builder, gate) = (
        bus.listener("pool").overflow(Overflow::DropOldest),
        latch.clone(),
    );
    let pool = Observed::running(Kind::Pool, builder, move |event| {
        if event == 0 {
            gate.pass();
        }
        Ok(())
    });
    for event in 0..200u64 {
        bus.post(event).unwrap();
        eventually(|| pool.seen().len() as u64 > event);
    }
    eventually(|| pool.handle.stats().delivered == 199);
    assert_eq!(
        (pool.handle.stats().dropped, pool.handle.stats().lag),
        (0, 1)
    );
    latch.open();
}
