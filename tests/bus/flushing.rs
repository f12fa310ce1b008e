//! What a flush waits for, and what its error says.

use std::io;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use flintbus::{FlushError, Listener, Overflow};
use futures::FutureExt;

use crate::support::*;

/// Keeps the highest event in a buffer until it is flushed; event 0 breaks the next write.
#[derive(Default)]
struct Buffered {
    buffer: u64,
    broken: bool,
    written: Arc<AtomicU64>,
}

impl Listener<u64> for Buffered {
    fn on_event(&mut self, event: &u64) {
        self.buffer = self.buffer.max(*event);
        self.broken |= *event == 0;
    }

    fn on_flush(&mut self) -> io::Result<()> {
        if std::mem::take(&mut self.broken) {
            return Err(io::ErrorKind::StorageFull.into());
        }
        self.written.store(self.buffer, SeqCst);
        Ok(())
    }
}

#[test]
fn a_flush_under_ceaseless_posting_returns_once_its_marker_is_written() {
    let (bus, listener) = (started(256), Buffered::default());
    let written = listener.written.clone();
    bus.listener("file").spawn(listener).unwrap();
    thread::scope(|scope| {
        for _ in 0..3 {
            scope.spawn(|| while bus.post(1).is_ok() {});
        }
        for marker in 2..1002 {
            bus.post(marker).unwrap();
            bus.flush(WATCHDOG).unwrap();
            assert_eq!(written.load(SeqCst), marker);
        }
        bus.stop();
    });
}

#[test]
fn a_flush_names_who_is_behind_and_who_failed() {
    let bus = started(8);
    bus.listener("disk")
        .spawn(Buffered::default())
        .unwrap()
        .flush(WATCHDOG)
        .unwrap();
    let mut receiver = bus.listener("receiver").subscribe().unwrap();
    let (latch, ..) = held(&bus, "held", Overflow::DropOldest);
    let disk_has_failed = || bus.stats().listeners[0].flush_error.is_some();
    let Err(FlushError::Incomplete { behind, .. }) = bus.flush(BRIEFLY) else {
        panic!("two are behind")
    };
    let behind: Vec<_> = behind
        .iter()
        .map(|listener| (listener.name.as_str(), listener.lag))
        .collect();
    assert!(behind.ends_with(&[("receiver", 1), ("held", 1)]));
    eventually(disk_has_failed);

    latch.open();
    drop(receiver.recv());
    bus.flush(WATCHDOG).unwrap();
    assert!(!disk_has_failed());

    drop(receiver);
    bus.post(0).unwrap();
    let failed = bus.flush(WATCHDOG).unwrap_err().to_string();
    assert_eq!(
        failed,
        r#"the flush is incomplete: listener "disk" failed: no storage space"#
    );
}

#[test]
fn a_stop_reports_and_logs_a_last_flush_that_failed() {
    let (bus, log) = (started(8), log_of("logged disk"));
    bus.listener("logged disk")
        .spawn(Buffered::default())
        .unwrap();
    bus.post(0).unwrap();
    assert_eq!(
        bus.stop().listeners[0].flush_error.as_ref().unwrap().kind(),
        io::ErrorKind::StorageFull
    );
    assert!(log()[0].contains("no storage space"));
    assert!(bus.flush(WATCHDOG).is_err());
}

#[test]
fn a_flush_is_answered_at_its_own_event_however_many_follow() {
    let bus = started(1024);
    let (latch, recorder, handle) = held(&bus, "held", Overflow::Block);
    for event in 1..=3 {
        bus.post(event).unwrap();
        assert!(handle.flush(Duration::ZERO).is_err());
    }
    bus.post(4).unwrap();
    latch.open();
    bus.stop();
    let (event, flush) = (Call::Event, Call::Flush);
    assert_eq!(
        recorder.calls(),
        [
            event(0),
            event(1),
            flush,
            event(2),
            flush,
            event(3),
            flush,
            event(4),
            flush,
            Call::Stop
        ]
    );
}

#[test]
fn a_stuck_listener_keeps_a_bounded_number_of_flush_requests() {
    let bus = started(1024);
    let (latch, recorder, handle) = held(&bus, "held", Overflow::Block);
    for event in 1..1000 {
        bus.post(event).unwrap();
        assert!(handle.flush(Duration::ZERO).is_err());
    }
    latch.open();
    bus.stop();
    assert_eq!(
        recorder
            .calls()
            .into_iter()
            .filter(|call| *call == Call::Flush)
            .count(),
        64 + 1
    );
}

#[test]
fn a_flush_of_early_posts_waits_for_the_start() {
    let bus = unstarted(8);
    bus.flush(Duration::ZERO).unwrap();
    bus.post(1u64).unwrap();
    assert!(matches!(bus.flush(BRIEFLY), Err(FlushError::NotStarted)));
    thread::scope(|scope| {
        scope.spawn(|| bus.flush(Duration::MAX).unwrap());
        bus.start().unwrap();
    });
}

#[test]
fn a_listener_is_told_when_it_has_caught_up() {
    struct Idler(u64, mpsc::Sender<u64>);
    impl Listener<u64> for Idler {
        fn on_event(&mut self, _: &u64) {
            self.0 += 1;
        }
        fn on_idle(&mut self) {
            self.1.send(self.0).unwrap();
        }
    }

    let (bus, (idle, idles)) = (unstarted(8), mpsc::channel());
    bus.listener("idler").spawn(Idler(0, idle)).unwrap();
    bus.post_batch(0..5).unwrap();
    bus.start().unwrap();
    assert_eq!(idles.recv_timeout(WATCHDOG), Ok(5));
    bus.post(5).unwrap();
    assert_eq!(idles.recv_timeout(WATCHDOG), Ok(6));
    bus.stop();
    assert!(idles.recv().is_err());
}

#[test]
fn a_flush_of_early_posts_also_waits_for_listeners_that_attach_after_it_began() {
    let bus = unstarted(8);
    bus.post(1u64).unwrap();
    let mut flush = Box::pin(bus.flush_async());
    assert!(flush.as_mut().now_or_never().is_none());
    let mut receiver = bus.listener("late").subscribe().unwrap();
    bus.start().unwrap();
    assert!(flush.as_mut().now_or_never().is_none());
    drop(receiver.recv());
    flush.now_or_never().unwrap().unwrap();
}

#[test]
fn a_flush_before_the_start_does_not_begin_delivery() {
    let (bus, recorder) = (unstarted(8), Recorder::default());
    recorder.attach(&bus, "early", Overflow::Block);
    bus.flush(WATCHDOG).unwrap();
    bus.post(0).unwrap();
    assert!(bus.flush(BRIEFLY).is_err());
    assert_eq!(recorder.calls(), [Call::Flush]);
}
