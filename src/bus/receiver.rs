//! A listener without a thread.

use std::fmt::{self, Debug, Formatter};
use std::future::poll_fn;
use std::ops::Deref;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use futures_core::Stream;

use super::contain::{Inside, contain};
use super::listener::Filter;
use super::pace::Pace;
use super::ring::{Next, Reader, Ring, Seat};
use super::sync::now;
use super::wait::{Budget, deadline_after, yield_task};
use super::{Gap, ListenerStats, RecvError, RecvTimeoutError, TryRecvError};

/// A listener whose owner fetches the events: blocking, timed, without waiting, or in a task.
///
/// Events are lent through a guard, and count as delivered when it is dropped. Dropping the receiver
/// detaches it. `stop` does not wait for it: it keeps its backlog, and then sees the end.
///
/// ```
/// use flintbus::{Bus, RecvError};
///
/// let bus = Bus::<u32>::builder().build()?;
/// let mut receiver = bus.listener("main").subscribe()?;
/// bus.post_batch([1, 2, 3])?;
/// bus.stop();
/// assert_eq!(*receiver.recv()?, 1);
/// assert_eq!(receiver.recv_many(16)?.iter().sum::<u32>(), 5);
/// assert_eq!(receiver.recv().unwrap_err(), RecvError::Stopped);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// Where `E: Clone`, it is also a [`Stream`] of events and gaps.
pub struct Receiver<E> {
    /// `None` once it has seen the end, so that it holds nothing.
    reader: Option<Reader<E>>,
    sieve: Option<Sieve<E>>,
    pace: Pace,
    budget: Budget,
    ring: Arc<Ring<E>>,
    seat: Arc<Seat>,
}

/// A filter, and its verdicts on events beyond the cursor, so that it sees each event once.
struct Sieve<E> {
    wanted: Filter<E>,
    /// The events from the cursor up to this one have passed.
    passed_until: u64,
    /// The event at `passed_until` has not.
    next_is_unwanted: bool,
}

/// What one look at the ring found.
enum Look {
    Found(Result<usize, RecvError>),
    /// It went past this many unwanted events, and has to look again.
    Skipped(usize),
    Nothing,
}

impl<E> Sieve<E> {
    /// Skips the unwanted events among the first `ready`, up to a run of at most `limit` wanted ones.
    fn sift(&mut self, reader: &mut Reader<E>, ready: usize, limit: usize) -> Look {
        let _inside = Inside::enter(reader.ring.id(), None);
        for skipped in 0..ready {
            let mut passed = self.passed_until.saturating_sub(reader.cursor()) as usize;
            while passed < limit.min(ready - skipped) && !self.next_is_unwanted {
                let verdict = contain(|| (self.wanted)(reader.event(passed)));
                self.next_is_unwanted = !verdict
                    .inspect_err(|panic| reader.seat.count_panic(panic))
                    .unwrap_or(false);
                passed += usize::from(!self.next_is_unwanted);
            }
            self.passed_until = reader.cursor() + passed as u64;
            if passed > 0 {
                return Look::Found(Ok(passed.min(limit)));
            }
            self.next_is_unwanted = false;
            finish(reader, 1);
        }
        Look::Skipped(ready)
    }
}

#[inline]
fn finish<E>(reader: &mut Reader<E>, count: usize) {
    reader.advance(count);
    reader.report_progress();
}

impl<E> Receiver<E> {
    pub(crate) fn new(reader: Reader<E>, filter: Option<Filter<E>>, busy_spin: bool) -> Self {
        Self {
            sieve: filter.map(|wanted| Sieve {
                wanted,
                passed_until: 0,
                next_is_unwanted: false,
            }),
            pace: Pace::new(reader.ring.capacity, busy_spin),
            budget: Budget::FULL,
            ring: Arc::clone(&reader.ring),
            seat: Arc::clone(&reader.seat),
            reader: Some(reader),
        }
    }

    /// Waits for the next event.
    #[inline]
    pub fn recv(&mut self) -> Result<EventGuard<'_, E>, RecvError> {
        self.recv_many(1).map(EventGuard)
    }

    /// Gives the next event if it is ready.
    #[inline]
    pub fn try_recv(&mut self) -> Result<EventGuard<'_, E>, TryRecvError> {
        self.try_recv_many(1).map(EventGuard)
    }

    /// Waits for the next event no longer than `timeout`.
    pub fn recv_timeout(
        &mut self,
        timeout: Duration,
    ) -> Result<EventGuard<'_, E>, RecvTimeoutError> {
        self.recv_many_timeout(1, timeout).map(EventGuard)
    }

    /// [`recv`](Self::recv) for a task, on any runtime. If it is cancelled, nothing has been received.
    #[inline]
    pub async fn recv_async(&mut self) -> Result<EventGuard<'_, E>, RecvError> {
        self.recv_many_async(1).await.map(EventGuard)
    }

    /// Waits for an event, and gives it with some of those ready behind it: at least one, and otherwise
    /// at most `limit`.
    #[inline]
    pub fn recv_many(&mut self, limit: usize) -> Result<EventsGuard<'_, E>, RecvError> {
        loop {
            if let Some(found) = self.wait(limit, None) {
                return self.lend(found);
            }
        }
    }

    /// [`recv_many`](Self::recv_many) without waiting.
    #[inline]
    pub fn try_recv_many(&mut self, limit: usize) -> Result<EventsGuard<'_, E>, TryRecvError> {
        // More than any backlog, so only a live stream of unwanted events uses it up.
        let mut skips_left = self.ring.capacity * 3;
        while skips_left > 0 {
            match self.look(limit) {
                Look::Found(found) => return Ok(self.lend(found)?),
                Look::Skipped(count) => skips_left = skips_left.saturating_sub(count),
                Look::Nothing => break,
            }
        }
        self.reader.iter_mut().for_each(Reader::sweep);
        Err(TryRecvError::Empty)
    }

    /// [`recv_many`](Self::recv_many), waiting no longer than `timeout`.
    pub fn recv_many_timeout(
        &mut self,
        limit: usize,
        timeout: Duration,
    ) -> Result<EventsGuard<'_, E>, RecvTimeoutError> {
        let found = match self.look(limit) {
            Look::Found(found) => found,
            _ => self
                .wait(limit, deadline_after(timeout))
                .ok_or(RecvTimeoutError::TimedOut)?,
        };
        Ok(self.lend(found)?)
    }

    /// [`recv_many`](Self::recv_many) for a task. If it is cancelled, nothing has been received.
    #[inline]
    pub async fn recv_many_async(&mut self, limit: usize) -> Result<EventsGuard<'_, E>, RecvError> {
        let found = poll_fn(|context| self.poll(limit, context)).await;
        self.lend(found)
    }

    /// This receiver's counts.
    pub fn stats(&self) -> ListenerStats {
        self.ring.listener_stats(&self.seat)
    }

    #[inline]
    fn look(&mut self, limit: usize) -> Look {
        match &self.reader {
            Some(reader) if reader.ready() > 0 && self.sieve.is_none() => {
                Look::Found(Ok(reader.ready().min(limit.max(1))))
            }
            _ => self.look_further(limit.max(1)),
        }
    }

    fn look_further(&mut self, limit: usize) -> Look {
        let Some(reader) = &mut self.reader else {
            return Look::Found(Err(RecvError::Stopped));
        };
        reader.attend();
        match (reader.next(), &mut self.sieve) {
            (Next::Events(ready), None) => Look::Found(Ok(ready.min(limit))),
            (Next::Events(ready), Some(sieve)) => sieve.sift(reader, ready, limit),
            (Next::Gap(missed), _) => {
                self.seat.progress.signal();
                Look::Found(Err(RecvError::Gap(missed)))
            }
            (Next::Nothing, _) => Look::Nothing,
            (Next::End, _) => {
                self.reader = None;
                Look::Found(Err(RecvError::Stopped))
            }
        }
    }

    #[inline]
    fn wait(
        &mut self,
        limit: usize,
        deadline: Option<Instant>,
    ) -> Option<Result<usize, RecvError>> {
        if self.pace.is_worth_judging() && self.reader.as_ref().is_some_and(Reader::is_at_the_front)
        {
            self.pace.linger(now());
        }
        loop {
            let in_time = match self.look(limit) {
                Look::Found(found) => {
                    self.pace.count(found.unwrap_or(0));
                    return Some(found);
                }
                Look::Skipped(count) => {
                    self.pace.count(count);
                    deadline.is_none_or(|deadline| now() < deadline)
                }
                Look::Nothing => {
                    self.pace
                        .wait_for_news(self.reader.as_mut()?, now(), deadline)
                        .0
                }
            };
            if !in_time {
                self.reader.iter_mut().for_each(Reader::sweep);
                return None;
            }
        }
    }

    #[inline]
    fn poll(&mut self, limit: usize, context: &Context<'_>) -> Poll<Result<usize, RecvError>> {
        while !self.budget.ran_out() {
            match self.look(limit) {
                Look::Found(found) => {
                    self.budget.spend(found.unwrap_or(1));
                    return Poll::Ready(found);
                }
                Look::Skipped(count) => self.budget.spend(count),
                Look::Nothing => {
                    self.budget.spend(1);
                    if let Some(reader) = &mut self.reader {
                        ready!(reader.poll_news(Some(context.waker())).into_poll(context));
                    }
                }
            }
        }
        yield_task(context)
    }

    #[inline]
    fn lend(&mut self, found: Result<usize, RecvError>) -> Result<EventsGuard<'_, E>, RecvError> {
        Ok(EventsGuard {
            count: found?,
            reader: self.reader.as_mut().ok_or(RecvError::Stopped)?,
        })
    }
}

impl<E: Clone> Stream for Receiver<E> {
    type Item = Result<E, Gap>;

    fn poll_next(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let receiver = self.get_mut();
        let found = ready!(receiver.poll(1, context));
        Poll::Ready(match receiver.lend(found).map(EventGuard) {
            Ok(event) => Some(Ok(E::clone(&event))),
            Err(RecvError::Gap(missed)) => Some(Err(Gap(missed))),
            Err(RecvError::Stopped) => None,
        })
    }
}

/// A run of events on loan from a [`Receiver`]. Dropping it counts them all as delivered.
pub struct EventsGuard<'a, E> {
    reader: &'a mut Reader<E>,
    count: usize,
}

#[allow(clippy::len_without_is_empty, reason = "it is never empty")]
impl<E> EventsGuard<'_, E> {
    /// How many events there are: at least one.
    #[inline]
    pub fn len(&self) -> usize {
        self.count
    }

    /// The events, in order.
    #[inline]
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &E> + DoubleEndedIterator + Clone {
        self.reader.events(self.count)
    }
}

impl<E> Drop for EventsGuard<'_, E> {
    #[inline]
    fn drop(&mut self) {
        finish(self.reader, self.count);
    }
}

/// One event on loan from a [`Receiver`]. Dropping it counts the event as delivered.
pub struct EventGuard<'a, E>(EventsGuard<'a, E>);

impl<E> Deref for EventGuard<'_, E> {
    type Target = E;

    #[inline]
    fn deref(&self) -> &E {
        self.0.reader.event(0)
    }
}

impl<E> Debug for Receiver<E> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Receiver").field(&self.seat.name).finish()
    }
}

impl<E: Debug> Debug for EventsGuard<'_, E> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.iter()).finish()
    }
}

impl<E: Debug> Debug for EventGuard<'_, E> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        E::fmt(self, f)
    }
}
