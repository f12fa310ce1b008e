//! The dropping policies: isolation, gap notices and reports.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::{sync::Arc, thread, time::Duration};

use flintbus::{Overflow, TryRecvError};

use crate::support::*;

#[test]
fn promise_4_a_stuck_dropping_listener_delays_no_post_and_no_other_listener() {
    for overflow in DROPPING {
        let bus = started(1024);
        let (latch, _, stuck) = held(&bus, "stuck", overflow);
        let next = Arc::new([0; 4].map(AtomicU64::new));
        let seen = next.clone();
        let in_order = move |event: &u64| {
            assert_eq!(seen[*event as usize % 4].fetch_add(1, Relaxed), event / 4)
        };
        let healthy = bus.listener("healthy").spawn(in_order).unwrap();
        thread::scope(|scope| {
            for poster in 0..4 {
                let bus = &bus;
                scope.spawn(move || (0..250_000).for_each(|n| bus.post(n * 4 + poster).unwrap()));
            }
        });
        healthy.flush(WATCHDOG).unwrap();
        assert_eq!(
            (healthy.stats().delivered, healthy.stats().panics),
            (1_000_000, 0)
        );
        let stats = stuck.stats();
        assert_eq!((stats.delivered, stats.lag + stats.dropped), (0, 1_000_001));
        // `DropOldest` keeps the newest 1,536 events beside the one that it is stuck in.
        let lag = 1536 + u64::from(overflow == Overflow::DropOldest);
        assert_eq!((stats.lag, stats.max_lag), (lag, lag));
        latch.open();
        assert_accounted(&bus.stop().listeners[0], 1_000_001);
    }
}

#[test]
fn promise_4_a_stuck_listener_pins_a_bounded_number_of_payloads() {
    // The window is the capacity, the slack and the block that is being filled.
    let (window, own_backlog) = (64 + 2 * 32, 64 + 32);
    for (overflow, bound) in DROPPING.into_iter().zip([window + own_backlog, window]) {
        let (bus, drops) = (started(64), Drops::default());
        let _never_read = bus
            .listener("stuck")
            .overflow(overflow)
            .subscribe()
            .unwrap();
        for posted in 1..=10_000 {
            bus.try_post(drops.payload()).ok().unwrap();
            assert!(posted - drops.count() <= bound);
        }
    }
}

#[test]
fn promise_5_gaps_are_exact_and_in_place_and_a_last_gap_needs_no_later_post() {
    let kept: [Vec<u64>; 2] = [(0..12).collect(), (0..1).chain(88..100).collect()];
    for (overflow, kept) in DROPPING.into_iter().zip(kept) {
        let bus = started(8);
        let (latch, recorder, handle) = held(&bus, "lossy", overflow);
        bus.post_batch(1..100).unwrap();
        assert_eq!(handle.stats().dropped, 100 - kept.len() as u64);
        latch.open();
        eventually(|| recorder.accounted() == 100);
        assert_eq!(recorder.events(), kept);
        bus.post(100).unwrap();
        assert_accounted(&bus.stop().listeners[0], 101);
        assert!(
            recorder
                .calls()
                .ends_with(&[Call::Event(100), Call::Flush, Call::Stop])
        );
    }
}

#[test]
fn promise_5_a_gap_just_before_the_stop_is_told() {
    let bus = started(8);
    let mut receiver = dropping_newest(&bus);
    bus.post_batch(0..101).unwrap();
    bus.stop();
    assert!((0..12).all(|event| *receiver.try_recv().unwrap() == event));
    assert_eq!(receiver.try_recv().unwrap_err(), TryRecvError::Gap(89));
    assert_eq!(receiver.try_recv().unwrap_err(), TryRecvError::Stopped);
}

#[test]
fn promise_5_the_first_drop_is_logged_at_once_and_the_rest_at_the_stop() {
    for overflow in DROPPING {
        let name = format!("logged {overflow:?}");
        let (bus, log) = (started(3), log_of(&name));
        let _unread = bus.listener(&name).overflow(overflow).subscribe().unwrap();
        bus.post_batch(0..4).unwrap();
        assert!(log().is_empty());
        bus.post(4u64).unwrap();
        eventually(|| !log().is_empty());
        assert!(log()[0].contains("dropped=1 total=1 "), "{:?}", log());
        bus.post_batch(5..100).unwrap();
        assert_eq!(log().len(), 1);
        assert_eq!(bus.stop().listeners[0].dropped, 96);
        assert_eq!(log().len(), 2);
        assert!(log()[1].contains("dropped=95 total=96 "), "{:?}", log());
    }
}

#[test]
fn a_receiver_that_is_lapped_again_at_each_gap_skips_ahead_and_gets_events() {
    let bus = started(64);
    let mut receiver = bus
        .listener("lossy")
        .overflow(Overflow::DropOldest)
        .subscribe()
        .unwrap();
    bus.post_batch(0..100).unwrap();
    let receive_and_post = |event: u64| {
        let received = receiver.try_recv().map(|event| *event);
        bus.post_batch([event, event + 1]).unwrap();
        received
    };
    let received = Vec::from_iter((100..).step_by(2).take(5).map(receive_and_post));
    let gap = |missed| Err(TryRecvError::Gap(missed));
    assert_eq!(received, [gap(4), gap(2), gap(34), Ok(40), Ok(41)]);
    assert_eq!(receiver.stats().dropped, 40);
}

#[test]
fn a_listener_that_is_lapped_during_every_gap_still_gets_an_event_after_each() {
    struct Flooded(flintbus::BusHandle<u64>, Recorder);
    impl flintbus::Listener<u64> for Flooded {
        fn on_event(&mut self, event: &u64) {
            self.1.on_event(event);
        }

        fn on_gap(&mut self, missed: u64) {
            self.1.on_gap(missed);
            // A listener that is this slow reserves one event at a time.
            thread::sleep(Duration::from_millis(1));
            let next = self.0.stats().accepted;
            self.0.post_batch(next..(next + 100).min(400)).unwrap();
        }
    }
    let (bus, latch) = (started(8), Latch::default());
    let recorder = Recorder::behind(&latch);
    let lossy = bus.listener("lossy").overflow(Overflow::DropOldest);
    lossy
        .spawn(Flooded(bus.handle(), recorder.clone()))
        .unwrap();
    bus.post(0).unwrap();
    latch.await_arrivals(1);
    bus.post_batch(1..100).unwrap();
    latch.open();
    eventually(|| recorder.accounted() == 400);
    assert!(
        recorder
            .events()
            .into_iter()
            .eq([0, 88, 188, 288].into_iter().chain(388..400)),
        "{:?}",
        recorder.calls()
    );
    assert_accounted(&bus.stop().listeners[0], 400);
}

fn dropping_newest(bus: &flintbus::Bus<u64>) -> flintbus::Receiver<u64> {
    bus.listener("lossy")
        .overflow(Overflow::DropNewest)
        .subscribe()
        .unwrap()
}

#[test]
fn a_skipped_listener_that_has_room_again_gets_the_very_next_event() {
    let bus = started(8);
    let mut receiver = dropping_newest(&bus);
    bus.post_batch(0..13).unwrap();
    assert!((0..5).all(|event| *receiver.try_recv().unwrap() == event));
    bus.post(13).unwrap();
    assert!((5..12).all(|event| *receiver.try_recv().unwrap() == event));
    assert_eq!(receiver.try_recv().unwrap_err(), TryRecvError::Gap(1));
    assert_eq!(*receiver.try_recv().unwrap(), 13);
}

#[test]
fn listeners_stuck_at_different_times_each_keep_their_own_backlog() {
    let bus = started(8);
    let attach_and_fill = |n: u64| {
        let receiver = dropping_newest(&bus);
        bus.post_batch(n * 100..(n + 1) * 100).unwrap();
        receiver
    };
    let mut receivers: Vec<_> = (0..200).map(attach_and_fill).collect();
    for (n, receiver) in (0..).zip(&mut receivers) {
        assert!((0..8).all(|k| *receiver.try_recv().unwrap() == n * 100 + k));
    }
}

#[test]
fn a_gap_takes_up_none_of_a_listeners_room() {
    let bus = started(4);
    let mut receiver = dropping_newest(&bus);
    bus.post_batch(0..8).unwrap();
    assert!((0..4).all(|event| *receiver.try_recv().unwrap() == event));
    bus.post(8).unwrap();
    assert_eq!((receiver.stats().dropped, receiver.stats().lag), (2, 3));
}

#[test]
fn a_drop_oldest_receiver_that_returns_gets_the_gap_and_then_the_newest_events() {
    let bus = started(2048);
    let mut receiver = bus
        .listener("away")
        .overflow(Overflow::DropOldest)
        .subscribe()
        .unwrap();
    bus.post_batch(0..1000u64).unwrap();
    assert_eq!(*receiver.recv().unwrap(), 0);
    bus.post_batch(1000..10_000).unwrap();
    let newest = 10_000 - (2048 + 1024)..10_000;
    assert_eq!(
        received(&mut receiver),
        [vec![Call::Gap(newest.start - 1)], events(newest)].concat()
    );
}

#[test]
fn promise_4_a_thousand_stalled_drop_oldest_receivers_pin_one_ring_between_them() {
    let (bus, drops) = (started(64), Drops::default());
    let stall = |number| {
        let mut receiver = bus
            .listener("stalled")
            .overflow(Overflow::DropOldest)
            .subscribe()
            .unwrap();
        bus.post_batch((0..37).map(|_| drops.payload())).unwrap();
        // Most of them stall in the middle of a block, with more events ready.
        (0..=number % 30).for_each(|_| drop(receiver.recv().unwrap()));
        assert!(drops.alive() <= 64 + 2 * 32);
        receiver
    };
    assert_eq!(Vec::from_iter((0..1000).map(stall))[0].stats().lag, 96);
}

#[test]
fn the_error_of_a_flush_is_short_however_many_receivers_are_behind() {
    let bus = started(8);
    let _stalled = Vec::from_iter((0..10_000).map(|_| dropping_newest(&bus)));
    bus.post_batch(0..100).unwrap();
    let flush = bus.flush(BRIEFLY);
    let text = flush.as_ref().unwrap_err().to_string();
    assert!(
        text.len() < 500 && text.ends_with("; and 9992 more"),
        "{text}"
    );
    assert_eq!(blamed(flush).0.len(), 10_000);
}

#[test]
fn a_gap_does_not_make_a_slow_listener_take_many_events_at_once() {
    const BURST: u64 = 5000;
    let (bus, (sender, seen)) = (started::<u64>(1024), std::sync::mpsc::channel());
    let (handle, mut handled, mut posted) = (bus.handle(), 0, 1);
    // It is lapped during its first event, and again during its third.
    let slow = move |event: &u64| {
        thread::sleep(Duration::from_millis(1));
        handled += 1;
        if handled == 1 || handled == 3 {
            handle.post_batch(posted..posted + BURST).unwrap();
            posted += BURST;
        }
        _ = sender.send(*event);
    };
    let listener = bus.listener("slow").overflow(Overflow::DropOldest);
    let listener = listener.spawn(slow).unwrap();
    bus.post(0).unwrap();
    let oldest = 1 + BURST - (1024 + 512);
    let first_four = Vec::from_iter(seen.iter().take(4));
    _ = listener.detach_timeout(Duration::ZERO);
    assert_eq!(first_four, [0, oldest, oldest + 1, oldest + BURST]);
}
