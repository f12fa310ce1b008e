//! Panics in callbacks, filters, destructors and iterators.

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use flintbus::{Listener, ListenerState, Overflow};

use crate::support::*;

#[test]
fn promise_6_a_listener_that_panics_is_counted_logged_and_gets_the_next_event() {
    let (bus, log) = (started(16), log_of("logged fragile"));
    let (mut fragile, sound) = (Recorder::default(), Recorder::default());
    let seen = fragile.clone();
    let panic_on_5 = move |event: &u64| {
        if *event == 5 {
            quiet_panic("five")
        } else {
            fragile.on_event(event)
        }
    };
    let handle = bus.listener("logged fragile").spawn(panic_on_5).unwrap();
    sound.attach(&bus, "sound", Overflow::Block);
    bus.post_batch(0..10_000).unwrap();
    bus.stop();
    assert!(
        seen.events()
            .into_iter()
            .eq((0..10_000).filter(|&event| event != 5))
    );
    assert_eq!(
        (
            sound.accounted(),
            handle.stats().delivered,
            handle.stats().panics
        ),
        (10_000, 10_000, 1)
    );
    assert!(log()[0].contains(r#"panic="five""#));
}

#[test]
fn promise_6_a_panic_in_any_other_callback_stays_there_too() {
    struct Hopeless(Latch);
    impl Listener<u64> for Hopeless {
        fn on_event(&mut self, _: &u64) {
            self.0.pass();
        }
        fn on_gap(&mut self, _: u64) {
            quiet_panic("gap")
        }
        fn on_flush(&mut self) -> io::Result<()> {
            resume_unwind(Box::new(OnDrop::new(|| {
                quiet_panic("even the panic's value")
            })))
        }
        fn on_stop(&mut self) {
            quiet_panic("stop")
        }
    }
    impl Drop for Hopeless {
        fn drop(&mut self) {
            quiet_panic("drop")
        }
    }

    let (bus, latch) = (started(1), Latch::default());
    let listener = bus.listener("hopeless").overflow(Overflow::DropNewest);
    drop(
        listener
            .filter(|event| *event != 1 || quiet_panic("filter"))
            .spawn(Hopeless(latch.clone())),
    );
    bus.post_batch(0..10).unwrap();
    latch.open();
    assert!(
        bus.flush(WATCHDOG)
            .unwrap_err()
            .to_string()
            .contains("on_flush panicked")
    );
    let stats = &bus.stop().listeners[0];
    assert_accounted(stats, 10);
    assert_eq!((stats.panics, stats.state), (6, ListenerState::Ended));
}

#[test]
fn promise_6_panicking_destructors_wedge_nothing_wherever_they_run() {
    for overflow in [None, Some(Overflow::Block), Some(Overflow::DropOldest)] {
        let (bus, drops) = (started(8), Drops::default());
        let handle = overflow.map(|overflow| {
            bus.listener("reader")
                .overflow(overflow)
                .spawn(|_: &OnDrop| ())
                .unwrap()
        });
        for _ in 0..101 {
            let payload = drops.payload();
            let explode = move || {
                drop(payload);
                quiet_panic("destructor")
            };
            bus.post(OnDrop::new(explode)).ok().unwrap();
        }
        bus.flush(WATCHDOG).unwrap();
        assert_eq!(drops.count(), 101);
        handle
            .iter()
            .for_each(|handle| assert_accounted(&handle.detach(), 101));
    }
}

#[test]
fn promise_6_a_panicking_iterator_posts_what_it_gave_and_leaves_no_hole() {
    let (bus, recorder) = (started(16), Recorder::default());
    recorder.attach(&bus, "reader", Overflow::Block);
    let events = (0..1000).inspect(|&event| assert!(event < 70 || quiet_panic("iterator")));
    assert!(catch_unwind(AssertUnwindSafe(|| bus.post_batch(events))).is_err());
    bus.post(70).unwrap();
    bus.stop();
    assert_eq!(recorder.accounted(), 71);
}

#[test]
fn a_receivers_filter_that_panics_skips_that_event() {
    let bus = started(16);
    let mut receiver = bus
        .listener("picky")
        .filter(|event| *event != 1 || quiet_panic("filter"))
        .subscribe()
        .unwrap();
    bus.post_batch(0..3u64).unwrap();
    assert_eq!([(); 2].map(|()| *receiver.recv().unwrap()), [0, 2]);
    assert_eq!(
        (receiver.stats().delivered, receiver.stats().panics),
        (3, 1)
    );
}

#[test]
fn promise_6_what_a_panicking_iterator_gave_to_a_stopped_bus_is_dropped() {
    let (bus, drops) = (started(16), Drops::default());
    bus.stop();
    let events = (0..10).map(|n| {
        if n < 3 {
            drops.payload()
        } else {
            quiet_panic("iterator")
        }
    });
    assert!(catch_unwind(AssertUnwindSafe(|| bus.post_batch(events))).is_err());
    assert_eq!(drops.count(), 3);
}
