//! Threads that post flat out, and so take leases on the tail, beside everything that ends those.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::thread;

use flintbus::{BusHandle, Overflow, RecvError};

use crate::stress::scaled;
use crate::support::*;

const POSTERS: usize = 3;

/// Posts its number with a count, in runs that are fast even in a debug build, until the bus stops.
fn sprint(bus: &BusHandle<(usize, u64)>, poster: usize) -> u64 {
    let (mut random, mut next) = (fastrand::Rng::with_seed(poster as u64), 0);
    loop {
        let run = Vec::from_iter((next..next + random.u64(1..3000)).map(|count| (poster, count)));
        if let Err(refused) = bus.post_slice(&run) {
            return next + refused.accepted() as u64;
        }
        next += run.len() as u64;
        for _ in 0..random.u32(..100) {
            if bus.post((poster, next)).is_err() {
                return next;
            }
            next += 1;
        }
        if random.u32(..8) == 0 {
            thread::yield_now();
        }
    }
}

#[test]
fn promise_1_ceaseless_posters_keep_their_order_through_attaches_flushes_and_the_stop() {
    for capacity in [64, 1 << 14] {
        let bus = started(capacity);
        // This waits until the process can have leases.
        drop(bus.sole_poster());
        let mut all = bus.listener("all").subscribe().unwrap();
        let (posted, received) = thread::scope(|scope| {
            let bus = &bus;
            let posters: [_; POSTERS] =
                std::array::from_fn(|poster| scope.spawn(move || sprint(bus, poster)));
            let reader = scope.spawn(move || {
                let mut next = [0; POSTERS];
                while let Ok(events) = all.recv_many(usize::MAX) {
                    for &(poster, count) in &events {
                        assert_eq!(count, next[poster]);
                        next[poster] += 1;
                    }
                }
                next
            });
            for _ in 0..scaled(5).max(30) {
                let from = bus.stats().accepted;
                eventually(|| bus.stats().accepted > from + 20_000);
                let mut visitor = bus.listener("visitor").subscribe().unwrap();
                assert!(visitor.recv().unwrap().sequence() > from + 20_000);
                drop(visitor);
                bus.flush(WATCHDOG).unwrap();
            }
            bus.stop();
            (
                posters.map(|poster| poster.join().unwrap()),
                reader.join().unwrap(),
            )
        });
        assert_eq!(posted, received);
        assert_eq!(bus.stats().accepted, posted.iter().sum::<u64>());
    }
}

#[test]
fn a_receiver_that_ceaseless_posts_outrun_gets_events_and_accounts_for_the_rest() {
    for capacity in [4, 1024] {
        outrun(capacity);
    }
}

/// Posts until the receiver has had many events, which it never does if it gets nothing but gaps.
fn outrun(capacity: usize) {
    let (bus, is_over, handled) = (started(capacity), AtomicBool::new(false), AtomicU64::new(0));
    let listener = bus.listener("outrun").overflow(Overflow::DropOldest);
    let mut receiver = listener.subscribe().unwrap();
    let mut next = 0;
    thread::scope(|scope| {
        scope.spawn(|| {
            let runs = (0..).step_by(64).take_while(|_| !is_over.load(SeqCst));
            runs.for_each(|first: u64| _ = bus.post_batch(first..first + 64).unwrap());
            bus.stop();
        });
        loop {
            match receiver.recv() {
                Ok(event) => {
                    is_over.store(
                        handled.fetch_add(1, SeqCst) > 50 * capacity as u64 || *event != next,
                        SeqCst,
                    );
                    assert_eq!(*event, next);
                    next += 1;
                }
                Err(RecvError::Gap(missed)) => next += missed,
                Err(RecvError::Stopped) => break,
            }
        }
    });
    let (stats, handled) = (receiver.stats(), handled.into_inner());
    assert_eq!(next, bus.stats().accepted);
    assert_eq!((stats.delivered, stats.dropped), (handled, next - handled));
}

#[test]
fn promise_8_a_streams_last_payloads_are_dropped_without_a_flush() {
    let (bus, drops) = (started(1 << 14), Drops::default());
    bus.listener("quick").spawn(|_: &Payload| ()).unwrap();
    let payloads = Vec::from_iter((0..200_000).map(|_| drops.payload()));
    bus.post_batch(payloads).unwrap();
    eventually(|| drops.alive() == 0);
}

/// With no lossless listener to hold them back, posters lap each other as well as the receivers.
#[test]
fn promise_8_posters_that_lap_each_other_lose_no_payload_and_spoil_none() {
    for capacity in [4, 16, 256] {
        let (bus, drops) = (started(capacity), Drops::default());
        let subscribe = |()| bus.listener("").overflow(Overflow::DropOldest).subscribe();
        let receivers = [(); 3].map(subscribe).map(Result::unwrap);
        let (rounds, bus, drops) = (scaled(20).max(1000), &bus, &drops);
        thread::scope(|scope| {
            let readers = receivers.map(|mut receiver| {
                scope.spawn(move || {
                    let mut accounted = 0;
                    loop {
                        accounted += match receiver.recv().as_deref() {
                            Ok((_, text)) => u64::from(text == "intact"),
                            Err(RecvError::Gap(missed)) => *missed,
                            Err(RecvError::Stopped) => break accounted,
                        }
                    }
                })
            });
            let post = move || {
                let event = |_| (drops.payload(), String::from("intact"));
                for round in 0..rounds {
                    bus.post_batch((0..7).map(event)).unwrap();
                    (0..13).for_each(|count| bus.post(event(count)).unwrap());
                    if round % 300 == 0 {
                        bus.flush(WATCHDOG).unwrap();
                    }
                }
            };
            for poster in [(); 8].map(|()| scope.spawn(post)) {
                poster.join().unwrap();
            }
            bus.flush(WATCHDOG).unwrap();
            assert_eq!(drops.count() as u64, 8 * 20 * rounds);
            bus.stop();
            let accounted = readers.map(|reader| reader.join().unwrap());
            assert_eq!(accounted, [8 * 20 * rounds; 3]);
        });
    }
}
