//! What only the inside of the ring can set up: a poster suspended between claim and stamp.

use std::sync::Arc;
use std::task::{Context, Waker};
use std::time::Duration;

use super::OVERSHOOT_LIMIT;
use crate::bus::ring::{Next, SeatPlan};
use crate::bus::wait::Step;
use crate::bus::{Bus, FlushError, Overflow, PostErrorKind, RecvTimeoutError, TryRecvError};

const WATCHDOG: Duration = Duration::from_secs(60);

fn started<E: Send + Sync + 'static>(capacity: usize) -> Bus<E> {
    let bus = Bus::builder().capacity(capacity).build().unwrap();
    bus.start().unwrap();
    bus
}

#[test]
fn promise_7_a_suspended_poster_holds_up_readers_but_makes_no_call_wait() {
    let bus = started::<u32>(3);
    let mut receiver = bus.listener("receiver").subscribe().unwrap();
    let listener = bus.listener("listener").spawn(|_: &u32| ()).unwrap();
    let Ok(suspended) = bus.ring.claim(1) else {
        panic!("the ring is empty")
    };

    let accepted = (1..)
        .take_while(|&event| bus.try_post(event).is_ok())
        .count();
    assert_eq!(accepted, 3);
    assert_eq!(receiver.try_recv().unwrap_err(), TryRecvError::Empty);
    assert_eq!(
        receiver
            .recv_timeout(Duration::from_millis(20))
            .unwrap_err(),
        RecvTimeoutError::TimedOut
    );
    assert!(
        std::pin::pin!(receiver.recv_async())
            .poll(&mut Context::from_waker(Waker::noop()))
            .is_pending()
    );
    assert_eq!(listener.stats().delivered, 0);

    suspended.publish(0);
    listener.flush(WATCHDOG).unwrap();
    assert_eq!(
        Vec::from_iter((0..4).map(|_| *receiver.recv().unwrap())),
        [0, 1, 2, 3]
    );
}

#[cfg(target_os = "linux")]
#[test]
fn a_reader_behind_a_suspended_poster_stops_spinning() {
    let cpu_time = || {
        let schedstat = std::fs::read_to_string("/proc/thread-self/schedstat").unwrap();
        Duration::from_nanos(schedstat.split(' ').next().unwrap().parse().unwrap())
    };
    let bus = started::<u32>(3);
    let mut receiver = bus.listener("receiver").subscribe().unwrap();
    let Ok(suspended) = bus.ring.claim(1) else {
        panic!("the ring is empty")
    };
    let before = cpu_time();
    assert!(receiver.recv_timeout(Duration::from_millis(500)).is_err());
    assert!(cpu_time() - before < Duration::from_millis(100));
    suspended.publish(0);
}

#[test]
fn a_suspended_poster_whose_block_is_lost_holds_up_no_post_and_its_event_is_dropped_once() {
    let bus = started::<Arc<()>>(3);
    let mut receiver = bus
        .listener("lossy")
        .overflow(Overflow::DropOldest)
        .subscribe()
        .unwrap();
    let payload = Arc::new(());
    bus.post(payload.clone()).unwrap();
    let Ok(suspended) = bus.ring.claim(1) else {
        panic!("the ring has room")
    };
    for _ in 0..100 {
        bus.try_post(payload.clone()).unwrap();
    }
    while receiver.try_recv().err() != Some(TryRecvError::Empty) {}
    let unfinished = bus.flush(Duration::from_millis(5)).unwrap_err();
    assert!(matches!(unfinished, FlushError::Incomplete { behind, .. } if behind.is_empty()));

    suspended.publish(payload.clone());
    assert!(receiver.try_recv().is_err());
    assert_eq!(Arc::strong_count(&payload), 1);
    bus.flush(WATCHDOG).unwrap();
}

#[test]
fn refused_posts_never_carry_the_offset_into_the_flags() {
    let bus = started::<u8>(1);
    let _full = bus.listener("full").subscribe().unwrap();
    while bus.try_post(0).is_ok() {}
    for kind in [PostErrorKind::Full, PostErrorKind::Stopped] {
        for _ in 0..OVERSHOOT_LIMIT + 10 {
            assert_eq!(bus.try_post(0).unwrap_err().kind(), kind);
        }
        assert!((1..100).contains(&bus.ring.peek().offset()));
        assert_eq!(bus.stop().accepted, 2);
    }
}

#[test]
fn a_flush_waits_for_a_suspended_poster_whose_event_no_listener_is_owed() {
    let (bus, payload) = (started::<Arc<()>>(64), Arc::new(()));
    let earlier = bus.listener("earlier").subscribe().unwrap();
    let Ok(suspended) = bus.ring.claim(1) else {
        panic!("the ring is empty")
    };
    let mut later = bus.listener("later").subscribe().unwrap();
    drop(earlier);
    bus.post(payload.clone()).unwrap();
    drop(later.recv());
    assert!(bus.flush(Duration::from_millis(5)).is_err());

    suspended.publish(payload.clone());
    bus.flush(WATCHDOG).unwrap();
    assert_eq!(Arc::strong_count(&payload), 1);
}

#[test]
fn a_reader_that_joined_behind_a_suspended_poster_does_not_vouch_for_its_slot() {
    let (bus, payload) = (started::<Arc<()>>(4), Arc::new(()));
    let mut receiver = bus
        .listener("lossy")
        .overflow(Overflow::DropNewest)
        .subscribe()
        .unwrap();
    let mut drain = || while receiver.try_recv().err() != Some(TryRecvError::Empty) {};
    bus.post_batch(vec![payload.clone(); 6]).unwrap();
    let Ok(suspended) = bus.ring.claim(1) else {
        panic!("nothing holds up a post")
    };
    drain();
    bus.post_batch(vec![payload.clone(); 2]).unwrap();
    drain();
    // The event that shares the suspended poster's block has to wait for it.
    assert_eq!(Arc::strong_count(&payload), 2);

    suspended.publish(payload.clone());
    drain();
    assert_eq!(Arc::strong_count(&payload), 1);
}

#[test]
fn in_a_stream_each_opener_drops_one_block_that_a_reader_has_left() {
    let (bus, payload) = (started::<Arc<()>>(2), Arc::new(()));
    let plan = SeatPlan {
        name: "fast".into(),
        overflow: Overflow::Block,
        has_thread: false,
    };
    let mut reader = bus.ring.attach(plan).unwrap();
    reader.streaming = true;
    bus.post_batch(vec![payload.clone(); 3]).unwrap();
    while let Next::Events(ready) = reader.next() {
        reader.advance(ready);
    }
    assert_eq!(Arc::strong_count(&payload), 1 + 3);
    bus.post(Arc::new(())).unwrap();
    assert_eq!(Arc::strong_count(&payload), 1 + 2);
    reader.sweep();
    assert!(Arc::strong_count(&payload) <= 2);
}

#[test]
fn refused_batches_are_pulled_back_too() {
    let bus = started::<u8>(128);
    bus.stop();
    for _ in 0..OVERSHOOT_LIMIT / 50 {
        assert!(bus.post_batch([0; 63]).is_err());
    }
    assert!(bus.ring.peek().offset() < OVERSHOOT_LIMIT);
}

#[test]
fn a_reader_does_not_sleep_behind_a_poster_that_will_not_wake_it() {
    let bus = started::<u32>(8);
    let plan = SeatPlan {
        name: "reader".into(),
        overflow: Overflow::Block,
        has_thread: false,
    };
    let mut reader = bus.ring.attach(plan).unwrap();
    let Ok(suspended) = bus.ring.claim(1) else {
        panic!("the ring is empty")
    };
    assert!(matches!(reader.poll_news(Some(Waker::noop())), Step::Nap));
    suspended.publish(0);
    assert!(matches!(
        reader.poll_news(Some(Waker::noop())),
        Step::Done(())
    ));
}

#[test]
fn an_event_stamped_after_the_bus_is_gone_is_dropped_with_the_last_handle() {
    let (bus, payload) = (started::<Arc<()>>(8), Arc::new(()));
    let (handle, receiver) = (bus.handle(), bus.listener("brief").subscribe().unwrap());
    let Ok(suspended) = handle.ring.claim(1) else {
        panic!("the ring is empty")
    };
    drop((receiver, bus));
    suspended.publish(payload.clone());
    drop(handle);
    assert_eq!(Arc::strong_count(&payload), 1);
}
