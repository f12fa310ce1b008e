//! Receivers, from threads.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;
use std::{sync::Arc, thread};

use flintbus::{ListenerState, RecvError, RecvTimeoutError, TryRecvError};

use crate::support::*;

#[test]
fn a_receiver_keeps_its_backlog_past_the_stop_and_then_sees_the_end() {
    let bus = started(8);
    let mut receiver = bus.listener("late").subscribe().unwrap();
    assert_eq!(receiver.try_recv().unwrap_err(), TryRecvError::Empty);
    assert_eq!(
        receiver.recv_timeout(BRIEFLY).unwrap_err(),
        RecvTimeoutError::TimedOut
    );
    bus.post_batch(0..3u64).unwrap();
    assert_eq!(
        (bus.stop().listeners[0].lag, receiver.stats().state),
        (3, ListenerState::Draining)
    );
    drop(bus);
    assert_eq!(*receiver.recv_timeout(Duration::ZERO).unwrap(), 0);
    assert_eq!(format!("{:?}", receiver.recv_many(0).unwrap()), "[1]");
    assert_eq!(format!("{:?}", receiver.recv().unwrap()), "2");
    assert_eq!(receiver.recv().unwrap_err(), RecvError::Stopped);
    assert_eq!(
        receiver.recv_timeout(WATCHDOG).unwrap_err(),
        RecvTimeoutError::Stopped
    );
    assert_eq!(
        (receiver.stats().delivered, receiver.stats().state),
        (3, ListenerState::Ended)
    );
}

#[test]
fn blocked_receivers_get_every_event_in_runs_and_are_woken_by_the_stop() {
    let bus = started(64);
    thread::scope(|scope| {
        for listener in [bus.listener("sleeps"), bus.listener("spins").busy_spin()] {
            let mut receiver = listener.subscribe().unwrap();
            assert!(receiver.recv_timeout(BRIEFLY).is_err());
            scope.spawn(move || {
                let mut seen = Vec::<u64>::new();
                while let Ok(events) = receiver.recv_many(5) {
                    assert!(
                        (1..=5).contains(&events.len()) && events.len() == events.iter().count()
                    );
                    seen.extend(events.iter());
                }
                assert!(seen.into_iter().eq(0..2000));
            });
        }
        bus.post_batch(0..2000).unwrap();
        bus.flush(WATCHDOG).unwrap();
        bus.stop();
    });
}

#[test]
fn an_event_is_handled_when_its_guard_is_dropped_on_whichever_thread() {
    let bus = started(8);
    let mut receiver = bus.listener("lender").subscribe().unwrap();
    bus.post(7u64).unwrap();
    std::mem::forget(receiver.recv());
    let guard = receiver.recv().unwrap();
    assert!(bus.flush(BRIEFLY).is_err());
    thread::scope(|scope| {
        scope.spawn(move || assert_eq!(*guard, 7));
        bus.flush(WATCHDOG).unwrap();
    });
}

#[test]
fn dropping_a_full_receiver_frees_the_posters() {
    let bus = started(4);
    let receiver = bus.listener("full").subscribe().unwrap();
    fill(&bus, 0);
    thread::scope(|scope| {
        scope.spawn(|| bus.post_batch(0..100).unwrap());
        assert!(bus.post_timeout(0, BRIEFLY).is_err());
        drop(receiver);
    });
    assert!(bus.stats().listeners.is_empty());
}

#[test]
fn a_receivers_filter_sees_each_event_once() {
    let (bus, calls) = (started(1024), Arc::new(AtomicU64::new(0)));
    let counted = calls.clone();
    let wanted = move |event: &u64| counted.fetch_add(1, Relaxed) == *event && event % 300 < 3;
    let mut receiver = bus.listener("picky").filter(wanted).subscribe().unwrap();
    bus.post_batch(0..1000).unwrap();
    let mut runs = Vec::new();
    while let Ok(events) = receiver.try_recv_many(2) {
        runs.push(Vec::from_iter(events.iter().copied()));
    }
    assert_eq!(
        runs,
        [0, 300, 600, 900]
            .into_iter()
            .flat_map(|n| [vec![n, n + 1], vec![n + 2]])
            .collect::<Vec<_>>()
    );
    assert_eq!(
        (calls.load(Relaxed), receiver.stats().delivered),
        (1000, 1000)
    );
}

#[test]
fn a_receiver_has_not_ended_until_it_has_seen_the_end() {
    let bus = started::<u64>(8);
    let mut receiver = bus.listener("idle").subscribe().unwrap();
    assert_eq!(receiver.stats().state, ListenerState::Attached);
    assert_eq!(bus.stop().listeners[0].state, ListenerState::Draining);
    assert!(receiver.recv().is_err());
    assert_eq!(receiver.stats().state, ListenerState::Ended);
}

#[test]
fn a_timed_receive_looks_past_many_blocks_of_unwanted_events() {
    let bus = started(4096);
    let mut receiver = bus
        .listener("picky")
        .filter(|event| *event == 4000)
        .subscribe()
        .unwrap();
    bus.post_batch(0..4001u64).unwrap();
    assert_eq!(*receiver.recv_timeout(WATCHDOG).unwrap(), 4000);
}
