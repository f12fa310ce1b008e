//! When payloads are dropped.

use std::cell::Cell;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::task::Poll;
use std::thread;
use std::time::Duration;

use flintbus::{BusHandle, Overflow, TryRecvError};

use crate::kinds::KINDS;
use crate::support::*;

#[test]
fn promise_8_payloads_are_gone_when_a_flush_returns() {
    let (bus, drops) = (started(65_536), Drops::default());
    (0..3).for_each(|_| drop(bus.listener("reader").spawn(|_: &Payload| ())));
    for round in 1..=50 {
        bus.post_batch((0..100).map(|_| drops.payload())).unwrap();
        bus.flush(WATCHDOG).unwrap();
        assert_eq!(drops.count(), round * 100);
    }
    drop(bus);
    assert_eq!(drops.count(), 5000);
}

#[test]
fn promise_8_payloads_are_gone_once_all_listeners_have_caught_up_and_not_before() {
    for spins in [false, true] {
        let (bus, drops) = (started(65_536), Drops::default());
        let listener = bus.listener("quick");
        let quick = if spins {
            listener.busy_spin()
        } else {
            listener
        }
        .spawn(|_: &Payload| ())
        .unwrap();
        let mut slow = bus.listener("slow").subscribe().unwrap();
        bus.post_batch((0..100).map(|_| drops.payload())).unwrap();
        quick.flush(WATCHDOG).unwrap();
        assert_eq!(drops.count(), 0);
        while slow.try_recv().err() != Some(TryRecvError::Empty) {}
        eventually(|| drops.count() == 100);

        drop(slow);
        bus.post(drops.payload()).unwrap();
        eventually(|| drops.count() == 101);
    }
}

#[test]
fn promise_8_a_payload_that_nobody_listens_to_is_dropped_at_once() {
    let (bus, drops) = (unstarted(1024), Drops::default());
    bus.post(drops.payload()).unwrap();
    assert_eq!(drops.count(), 0);
    bus.start().unwrap();
    bus.post(drops.payload()).unwrap();
    assert_eq!(drops.count(), 2);

    let receiver = bus.listener("brief").subscribe().unwrap();
    bus.post(drops.payload()).unwrap();
    assert_eq!(drops.count(), 2);
    drop(receiver);
    bus.post_batch((0..1000).map(|_| drops.payload())).unwrap();
    assert_eq!(drops.count(), 1003);
}

#[test]
fn promise_8_a_flush_waits_for_a_destructor_that_another_thread_is_running() {
    let (bus, latch) = (started(8), Latch::default());
    let mut receiver = bus.listener("dropper").subscribe().unwrap();
    let gate = latch.clone();
    bus.post(OnDrop::new(move || gate.pass())).unwrap();
    thread::scope(|scope| {
        scope.spawn(|| while receiver.try_recv().is_ok() {});
        latch.await_arrivals(1);
        assert!(
            bus.flush(BRIEFLY)
                .unwrap_err()
                .to_string()
                .contains("destructors are still running")
        );
        scope.spawn(|| bus.flush(WATCHDOG).unwrap());
        latch.open();
    });
}

#[test]
fn a_listener_that_was_given_up_on_pins_only_its_own_backlog() {
    let (bus, drops, latch) = (started(8), Drops::default(), Latch::default());
    let gate = latch.clone();
    let stuck = bus
        .listener("stuck")
        .overflow(Overflow::DropNewest)
        .spawn(move |_: &Payload| gate.pass())
        .unwrap();
    bus.listener("healthy").spawn(|_: &Payload| ()).unwrap();
    bus.post_batch((0..4).map(|_| drops.payload())).unwrap();
    latch.await_arrivals(1);
    assert!(stuck.detach_timeout(BRIEFLY).is_err());
    bus.post_batch((0..101).map(|_| drops.payload())).unwrap();
    bus.flush(WATCHDOG).unwrap();
    assert_eq!(drops.count(), 101);
    latch.open();
    eventually(|| drops.count() == 105);
}

#[test]
fn promise_8_a_flush_waits_for_the_last_holder_of_a_block_to_empty_it() {
    let (bus, latch) = (started(1), Latch::default());
    let receiver = bus.listener("last holder").subscribe().unwrap();
    let gate = latch.clone();
    bus.post_batch([OnDrop::new(move || gate.pass()), OnDrop(None)])
        .unwrap();
    thread::scope(|scope| {
        scope.spawn(|| drop(receiver));
        latch.await_arrivals(1);
        assert!(bus.flush(BRIEFLY).is_err());
        latch.open();
        bus.flush(WATCHDOG).unwrap();
    });
}

#[test]
fn promise_8_slow_events_are_dropped_one_by_one_also_if_the_listener_never_rests() {
    let (bus, drops, (finish, finished)) = (started(16_384), Drops::default(), mpsc::channel());
    let slow = move |_: &Payload| {
        let _ = finished.recv();
        thread::sleep(Duration::from_micros(200));
    };
    bus.listener("slow").spawn(slow).unwrap();
    bus.post_batch((0..3).map(|_| drops.payload())).unwrap();
    for _ in 0..300 {
        bus.post(drops.payload()).unwrap();
        finish.send(()).unwrap();
        eventually(|| drops.alive() == 3);
    }
    drop(finish);
}

#[test]
fn promise_8_a_receiver_that_has_caught_up_keeps_no_payloads_although_it_is_not_called_again() {
    for (overflow, limit) in POLICIES.into_iter().flat_map(|it| [(it, 1), (it, 7)]) {
        let (bus, drops) = (started(16_384), Drops::default());
        let mut receiver = bus.listener("any").overflow(overflow).subscribe().unwrap();
        // Together these are too few to count as a flat-out stream, however quick they are.
        for burst in [10, 1, 100, 1, 1, 1500, 1, 1] {
            (0..burst).for_each(|_| bus.post(drops.payload()).unwrap());
            let mut left = burst;
            while left > 0 {
                left -= receiver.recv_many(limit).unwrap().len();
            }
            assert_eq!(drops.alive(), 0, "{overflow:?}, after {burst}");
        }
    }
}

#[test]
fn promise_8_a_receiver_drops_the_payloads_of_a_stream_once_events_are_slow() {
    let (bus, drops) = (started(16_384), Drops::default());
    let mut receiver = bus.listener("any").subscribe().unwrap();
    let mut exchange = |count| {
        let batch = (0..count).map(|_| drops.payload());
        bus.post_batch(batch).unwrap();
        (0..count).for_each(|_| drop(receiver.recv().unwrap()));
    };
    (0..100).for_each(|_| exchange(1000));
    // In a stream it reads the clock once for 16 events, and it takes a whole slow period to notice.
    for _ in 0..32 {
        thread::sleep(Duration::from_millis(1));
        exchange(1);
    }
    assert_eq!(drops.alive(), 0);
}

#[test]
fn promise_8_later_payloads_are_gone_after_a_flush_beside_a_listener_that_was_given_up_on() {
    for (kind, overflow) in pairs(KINDS, POLICIES) {
        let (bus, drops, latch) = (started(1024), Drops::default(), Latch::default());
        let stuck = Observed::behind(kind, bus.listener("stuck").overflow(overflow), &latch);
        bus.post(drops.payload()).unwrap();
        latch.await_arrivals(1);
        stuck.handle.detach_timeout(Duration::ZERO).unwrap_err();
        bus.listener("healthy").spawn(|_: &Payload| ()).unwrap();
        bus.post_batch((0..500).map(|_| drops.payload())).unwrap();
        bus.flush(WATCHDOG).unwrap();
        assert_eq!(drops.alive(), 1);
        latch.open();
    }
}

#[test]
fn promise_10_a_flush_does_not_wait_for_a_later_events_destructor() {
    let (bus, callback, destructor) = (started(64), Latch::default(), Latch::default());
    let (held, gate) = (callback.clone(), destructor.clone());
    bus.listener("any")
        .spawn(move |_: &OnDrop| held.pass())
        .unwrap();
    bus.post(OnDrop(None)).unwrap();
    let mut flush = Box::pin(bus.flush_async());
    assert!(poll_once(flush.as_mut(), &Default::default()).is_pending());
    bus.post(OnDrop::new(move || gate.pass())).unwrap();
    callback.open();
    destructor.await_arrivals(1);
    assert!(matches!(
        poll_once(flush, &Default::default()),
        Poll::Ready(Ok(()))
    ));
    destructor.open();
}

#[test]
fn payloads_whose_destructors_post_do_not_recurse() {
    thread_local!(static DEPTH: Cell<u32> = const { Cell::new(0) });
    struct Echo(Option<BusHandle<Echo>>, Arc<AtomicU32>);
    impl Drop for Echo {
        fn drop(&mut self) {
            let Some(bus) = self.0.take() else { return };
            self.1
                .fetch_max(DEPTH.replace(DEPTH.get() + 1) + 1, Relaxed);
            if let Err(refused) = bus.try_post(Echo(Some(bus.clone()), self.1.clone())) {
                refused.into_inner().0 = None;
            }
            DEPTH.set(DEPTH.get() - 1);
        }
    }

    for overflow in [None, Some(Overflow::DropOldest)] {
        let (bus, deepest) = (started(1024), Arc::new(AtomicU32::new(0)));
        let _unread =
            overflow.map(|overflow| bus.listener("unread").overflow(overflow).subscribe());
        for _ in 0..2200 {
            bus.post(Echo(Some(bus.handle()), deepest.clone())).unwrap();
        }
        assert!(bus.stop().accepted > 2200);
        assert_eq!(deepest.load(Relaxed), 1);
    }
}

#[test]
fn promise_4_the_bound_on_payloads_holds_for_64_posters_with_slow_destructors() {
    let (bus, drops) = (started(64), Drops::default());
    let _unread = bus
        .listener("unread")
        .overflow(Overflow::DropOldest)
        .subscribe()
        .unwrap();
    let post = |_| {
        let payload = drops.payload();
        let slowly = move || (thread::sleep(Duration::from_micros(50)), drop(payload)).1;
        bus.post(OnDrop::new(slowly)).unwrap();
        drops.alive()
    };
    let peak = thread::scope(|scope| {
        let posters = Vec::from_iter((0..64).map(|_| scope.spawn(|| (0..200).map(post).max())));
        posters
            .into_iter()
            .map(|poster| poster.join().unwrap())
            .max()
    });
    // Beside two windows, each poster has one event to post and one that it is dropping.
    assert!(peak <= Some(Some(2 * (64 + 32) + 2 * 64)), "{peak:?}");
}
