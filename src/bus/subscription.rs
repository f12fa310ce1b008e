//! What every kind of listener does around its callbacks: finding the next piece of work, waiting for
//! one, answering flushes, and dealing with failures.

use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::task::Waker;

use super::after::Barrier;
use super::callback::{Inside, contain};
use super::failure::{self, Fault};
use super::ring::{Consumer, Next, Reader};
use super::topics::TopicKeeper;
use super::wait::Step;
use super::{Failure, log};

/// What a listener has to do next.
pub(crate) enum Work {
    /// This many events are ready in the reader.
    Events(usize),
    /// This many were lost, and the reader is now past them.
    Gap(u64),
    /// The reader has come to a flush.
    Flush(FlushRequest),
    Nothing,
    End,
}

#[derive(Clone, Copy)]
pub(crate) struct FlushRequest {
    ticket: u64,
    pub(crate) target: u64,
}

impl FlushRequest {
    /// The flush that comes before a listener's end. It answers all the others.
    pub(crate) const LAST: Self = Self {
        ticket: u64::MAX,
        target: u64::MAX,
    };
}

pub(crate) struct Subscription<E> {
    pub(crate) reader: Reader<E>,
    barrier: Option<Box<Barrier>>,
    pub(crate) on_failure: Failure,
    /// Where to look for flush requests next.
    flush_at: u64,
    topic: Option<TopicKeeper<E>>,
}

impl<E> Subscription<E> {
    pub(crate) fn new(
        reader: Reader<E>,
        barrier: Option<Barrier>,
        on_failure: Failure,
        topic: Option<TopicKeeper<E>>,
    ) -> Self {
        Self {
            reader,
            barrier: barrier.map(Box::new),
            on_failure,
            flush_at: 0,
            topic,
        }
    }

    #[inline]
    pub(crate) fn consumer(&self) -> &Arc<Consumer> {
        self.reader.consumer()
    }

    /// Marks this thread as running the listener's callbacks.
    pub(crate) fn enter(&self) -> Inside {
        Inside::listener(self.reader.ring().id(), self.consumer())
    }

    #[inline]
    pub(crate) fn comes_after_others(&self) -> bool {
        self.barrier.is_some()
    }

    /// Whether it has read all that its last look found, and more may be on its way to the same place.
    #[inline]
    pub(crate) fn is_at_the_front(&self) -> bool {
        let at_barrier = |barrier: &Barrier| barrier.is_reached(self.reader.position());
        self.flush_at == u64::MAX
            && (self.reader.is_at_the_front() || self.barrier.as_deref().is_some_and(at_barrier))
    }

    #[inline]
    fn peek(&mut self) -> Next {
        match (self.reader.next(), &mut self.barrier) {
            (Next::Events(ready), Some(barrier)) => barrier.restrict(&self.reader, ready),
            (next, _) => next,
        }
    }

    #[inline]
    pub(crate) fn has_work(&mut self) -> bool {
        self.peek() != Next::Nothing
    }

    /// Finds the next piece of work, without waiting.
    #[inline]
    pub(crate) fn next(&mut self) -> Work {
        loop {
            let position = self.reader.position();
            if position >= self.flush_at {
                if let Some(request) = self.take_flush_request() {
                    return Work::Flush(request);
                }
            }
            match self.peek() {
                Next::Events(ready) => {
                    return Work::Events((self.flush_at - position).min(ready as u64) as usize);
                }
                Next::Gap(missed) => return self.pass_gap(missed),
                Next::Control => self.take_control(),
                Next::Nothing => return Work::Nothing,
                Next::End => return Work::End,
            }
        }
    }

    #[cold]
    pub(crate) fn take_control(&mut self) {
        self.reader.take_control();
        self.flush_at = 0;
    }

    #[cold]
    fn take_flush_request(&mut self) -> Option<FlushRequest> {
        let (due, next) = self
            .consumer()
            .status
            .take_flush_requests(self.reader.position());
        self.flush_at = next;
        due.map(|(ticket, target)| FlushRequest { ticket, target })
    }

    #[cold]
    fn pass_gap(&mut self, missed: u64) -> Work {
        let first = self.reader.position();
        self.consumer()
            .status
            .withhold(self.reader.ring(), first..first + missed);
        self.reader.skip(missed);
        Work::Gap(missed)
    }

    /// A step of the wait for work. With a waker it arranges to be woken, and if it `sweeps`, it first
    /// drops the events that it has passed.
    #[inline]
    pub(crate) fn poll_work(&mut self, waker: Option<&Waker>, sweeps: bool) -> Step<()> {
        match waker {
            _ if self.has_work() => Step::Done(()),
            None => Step::Sleep,
            Some(waker) if sweeps => self.prepare_to_sleep(waker),
            Some(waker) => self.arrange_wake(waker),
        }
    }

    /// The same step with a sweep, for a caller that has just found no work.
    pub(crate) fn prepare_to_sleep(&mut self, waker: &Waker) -> Step<()> {
        // This comes first, because a destructor that parks the thread would use up its wake.
        self.reader.sweep();
        self.arrange_wake(waker)
    }

    fn arrange_wake(&mut self, waker: &Waker) -> Step<()> {
        self.reader.register(waker);
        let position = self.reader.position();
        let step = self
            .barrier
            .as_mut()
            .and_then(|barrier| barrier.watch(position, waker));
        let step = step.unwrap_or_else(|| {
            if self.reader.announce_sleep() {
                Step::Sleep
            } else {
                Step::Retry
            }
        });
        if self.has_work() {
            Step::Done(())
        } else {
            step
        }
    }

    /// Deals with a failure on `events`, which the cursor has yet to pass.
    pub(crate) fn fail(&self, events: Range<u64>, fault: Fault) {
        failure::fail(
            self.reader.ring(),
            self.consumer(),
            events,
            fault,
            self.on_failure,
        );
    }

    /// Deals with a failure on the next event, and counts that as delivered.
    #[cold]
    pub(crate) fn fail_next(&mut self, fault: Fault) {
        let sequence = self.reader.position();
        self.fail(sequence..sequence + 1, fault);
        self.reader.advance_now(1);
    }

    /// Runs a callback that is about no one event.
    pub(crate) fn call(&self, callback: impl FnOnce()) {
        call(self.consumer(), callback);
    }

    /// Drops the events that a flush covers, and answers it.
    pub(crate) fn answer_flush(&mut self, request: FlushRequest, error: Option<Arc<io::Error>>) {
        if std::mem::needs_drop::<E>() {
            self.reader.sweep_until(request.target);
        }
        if let Some(error) = error.as_ref().filter(|_| request.ticket == u64::MAX) {
            log::last_flush_failed(&self.consumer().name, error);
        }
        let earlier = self.consumer().status.answer_flush(request.ticket, error);
        self.call(|| drop(earlier));
    }
}

impl<E> Drop for Subscription<E> {
    fn drop(&mut self) {
        if let Some(topic) = &self.topic {
            topic.keep_if_failed(self.reader.ring(), self.consumer());
        }
    }
}

/// Runs a listener's callback that is about no one event. A panic counts against the events next to it.
pub(crate) fn call(consumer: &Consumer, callback: impl FnOnce()) {
    if let Err(panic) = contain(callback) {
        let cursor = consumer.cursor().get();
        failure::record(
            consumer,
            cursor.saturating_sub(1)..cursor + 1,
            Fault::Panic(panic),
        );
    }
}

/// Runs a listener's `on_flush`, and returns its error.
pub(crate) fn call_flush(
    consumer: &Consumer,
    on_flush: impl FnOnce() -> io::Result<()>,
) -> Option<Arc<io::Error>> {
    let result = contain(on_flush).unwrap_or_else(|panic| {
        failure::record(consumer, 0..0, Fault::Panic(panic));
        Err(io::Error::other("on_flush panicked"))
    });
    result.err().map(Arc::new)
}
