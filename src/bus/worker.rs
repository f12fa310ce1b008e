//! A listener's thread.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::contain::{Inside, contain};
use super::listener::Filter;
use super::pace::Pace;
use super::ring::{Next, Reader};
use super::sync::now;
use super::{Listener, log};

struct Worker<'a, E, L> {
    reader: &'a mut Reader<E>,
    listener: &'a mut L,
    filter: &'a mut Option<Filter<E>>,
    pace: Pace,
    /// When the thread last stopped doing anything other than handle events.
    clock: Instant,
    busy: Duration,
    /// Where the oldest unanswered flush falls due.
    flush_at: u64,
}

/// Serves `listener` until it has ended, then gives it to `hand_back`.
pub(crate) fn run<E, L: Listener<E>>(
    mut reader: Reader<E>,
    mut listener: L,
    mut filter: Option<Filter<E>>,
    busy_spin: bool,
    hand_back: impl FnOnce(L),
) {
    let _inside = Inside::enter(reader.ring.id(), Some(Arc::clone(&reader.seat)));
    let pace = Pace::new(reader.ring.capacity, busy_spin);
    let (clock, busy, flush_at) = (now(), Duration::ZERO, u64::MAX);
    Worker {
        reader: &mut reader,
        listener: &mut listener,
        filter: &mut filter,
        pace,
        clock,
        busy,
        flush_at,
    }
    .serve();
    // Without a handle to take it, the listener is dropped here, before anyone learns that it has ended.
    for panic in [contain(|| drop(filter)), contain(|| hand_back(listener))]
        .into_iter()
        .filter_map(Result::err)
    {
        reader.seat.count_panic(&panic);
    }
    drop(reader);
}

impl<E, L: Listener<E>> Worker<'_, E, L> {
    fn serve(&mut self) {
        let mut idle_is_news = false;
        loop {
            if self.reader.attend() || self.reader.cursor() >= self.flush_at {
                self.answer_flushes();
            }
            match self.reader.next() {
                Next::Events(ready) => self.deliver(ready),
                Next::Gap(missed) => self.call(|listener| listener.on_gap(missed)),
                Next::Nothing if idle_is_news => {
                    idle_is_news = false;
                    self.call(L::on_idle);
                    continue;
                }
                Next::Nothing => {
                    self.clock = self.pace.wait_for_news(self.reader, self.clock, None).1;
                    continue;
                }
                Next::End => break,
            }
            idle_is_news = true;
        }
        if let Some(error) = self.flush(u64::MAX) {
            log::last_flush_failed(&self.reader.seat.name, &error);
        }
        self.call(L::on_stop);
    }

    #[inline]
    fn deliver(&mut self, ready: usize) {
        let count = (self.flush_at - self.reader.cursor()).min(ready as u64) as usize;
        let listener = &mut *self.listener;
        let delivered = match self.filter {
            None => self.reader.deliver(count, listener, L::on_event),
            Some(wanted) => self.reader.deliver(count, listener, |listener, event| {
                if wanted(event) {
                    listener.on_event(event);
                }
            }),
        };
        let began = std::mem::replace(&mut self.clock, now());
        self.busy += self.clock.saturating_duration_since(began);
        self.reader
            .seat
            .meters
            .busy_nanos
            .store(self.busy.as_nanos() as u64, Relaxed);
        self.pace.count(delivered);
        self.reader.streaming = self.pace.is_streaming(self.clock);
        if self.reader.is_at_the_front() && self.flush_at == u64::MAX {
            self.clock = self.pace.linger(self.clock);
        }
    }

    fn call(&mut self, callback: impl FnOnce(&mut L)) {
        if let Err(panic) = contain(|| callback(self.listener)) {
            self.reader.seat.count_panic(&panic);
        }
        self.clock = now();
    }

    /// Answers the flushes whose targets the cursor has reached, and notes where the next falls due.
    #[cold]
    fn answer_flushes(&mut self) {
        let mut control = self.reader.seat.control();
        let due = control
            .flush_requests
            .partition_point(|request| request.target <= self.reader.cursor());
        let last_due = control.flush_requests.drain(..due).next_back();
        self.flush_at = control
            .flush_requests
            .front()
            .map_or(u64::MAX, |request| request.target);
        drop(control);
        if let Some(request) = last_due {
            self.flush(request.ticket);
        }
    }

    /// Calls `on_flush`, and answers every ticket up to `ticket` with its result.
    fn flush(&mut self, ticket: u64) -> Option<Arc<io::Error>> {
        let mut result = Err(io::Error::other("on_flush panicked"));
        self.call(|listener| result = listener.on_flush());
        let error = result.err().map(Arc::new);
        // The error that this replaces may be users' code to drop, so it leaves the lock first.
        let replaced = self.reader.seat.announce(|control| {
            control.answered_ticket = ticket;
            error
                .clone()
                .map(|error| control.failure.replace((ticket, error)))
        });
        self.call(|_| drop(replaced));
        error
    }
}
