//! A listener without a thread.

mod filter;
mod guards;

use std::fmt::{self, Debug, Formatter};
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use futures_core::Stream;

pub use guards::{EventGuard, EventsGuard};

use super::attach::Filter;
use super::pace::{Pace, Wait};
use super::ring::{Consumer, Ring};
use super::subscription::{Subscription, Work};
use super::wait::{Retries, YieldBudget, deadline_after, has_passed, yield_task};
use super::{Gap, ListenerStats, Overflow, RecvError, RecvTimeoutError, TryRecvError};
use filter::ReceiverFilter;

/// A listener whose owner fetches the events: blocking, timed, without waiting, or in a task.
///
/// Events are lent through a guard, and count as delivered when it is dropped. Dropping the receiver
/// detaches it. `stop` does not wait for it: it keeps its backlog, and then sees the end. A flush does
/// wait for it, so a thread that owns a receiver should not flush, or fill it, without reading it.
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
    subscription: Option<Subscription<E>>,
    filter: Option<Box<ReceiverFilter<E>>>,
    /// Every event that the reader has ready may be lent without another look.
    is_plain: bool,
    wait: Wait,
    /// It is made at the first blocking call that has to wait.
    pace: Option<Box<Pace<E>>>,
    budget: YieldBudget,
    retries: Retries,
    ring: Arc<Ring<E>>,
    consumer: Arc<Consumer>,
}

/// What one look at the ring found.
enum Look {
    Found(Result<usize, RecvError>),
    /// It went past this many unwanted events, and has to look again.
    Skipped(usize),
    Nothing,
}

impl<E> Receiver<E> {
    pub(crate) fn new(
        subscription: Subscription<E>,
        filter: Option<Filter<E>>,
        wait: Wait,
    ) -> Self {
        let consumer = Arc::clone(subscription.consumer());
        Self {
            is_plain: filter.is_none()
                && !subscription.comes_after_others()
                && consumer.overflow != Overflow::DropOldest,
            filter: filter.map(|wanted| Box::new(ReceiverFilter::new(wanted))),
            wait,
            pace: None,
            budget: YieldBudget::FULL,
            retries: Retries::default(),
            ring: Arc::clone(subscription.reader.ring()),
            consumer,
            subscription: Some(subscription),
        }
    }

    /// Waits for the next event.
    ///
    /// ```
    /// # use flintbus::{Bus, Overflow, RecvError};
    /// # let bus = Bus::<u32>::builder().build()?;
    /// let mut receiver = bus.listener("screen").overflow(Overflow::DropOldest).subscribe()?;
    /// # bus.stop();
    /// loop {
    ///     match receiver.recv() {
    ///         Ok(event) => println!("{}", *event),
    ///         Err(RecvError::Gap(missed)) => println!("missed {missed}"),
    ///         Err(RecvError::Stopped) => break,
    ///     }
    /// }
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[inline]
    pub fn recv(&mut self) -> Result<EventGuard<'_, E>, RecvError> {
        self.recv_many(1).map(EventGuard)
    }

    /// Gives the next event if it is ready.
    ///
    /// ```
    /// # let bus = flintbus::Bus::<u32>::builder().build()?;
    /// # let mut receiver = bus.listener("main").subscribe()?;
    /// assert_eq!(receiver.try_recv().unwrap_err(), flintbus::TryRecvError::Empty);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[inline]
    pub fn try_recv(&mut self) -> Result<EventGuard<'_, E>, TryRecvError> {
        self.try_recv_many(1).map(EventGuard)
    }

    /// Waits for the next event no longer than `timeout`.
    ///
    /// ```
    /// # let bus = flintbus::Bus::<u32>::builder().build()?;
    /// # let mut receiver = bus.listener("main").subscribe()?;
    /// let waited = receiver.recv_timeout(std::time::Duration::from_millis(1));
    /// assert_eq!(waited.unwrap_err(), flintbus::RecvTimeoutError::TimedOut);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[inline]
    pub fn recv_timeout(
        &mut self,
        timeout: Duration,
    ) -> Result<EventGuard<'_, E>, RecvTimeoutError> {
        self.recv_many_timeout(1, timeout).map(EventGuard)
    }

    /// [`recv`](Self::recv) for a task, on any runtime. If it is cancelled, nothing has been received.
    ///
    /// ```
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let bus = flintbus::Bus::<u32>::builder().build()?;
    /// # let mut receiver = bus.listener("main").subscribe()?;
    /// # bus.start()?;
    /// bus.post_async(7).await?;
    /// assert_eq!(*receiver.recv_async().await?, 7);
    /// # Ok(()) }
    /// ```
    #[inline]
    pub async fn recv_async(&mut self) -> Result<EventGuard<'_, E>, RecvError> {
        let found = poll_fn(|context| self.poll(1, context)).await;
        self.lend(found).map(EventGuard)
    }

    /// Waits for an event, and gives it with some of those ready behind it: at least one, and otherwise
    /// at most `limit`.
    ///
    /// ```
    /// # let bus = flintbus::Bus::<u32>::builder().build()?;
    /// # let mut receiver = bus.listener("main").subscribe()?;
    /// # bus.start()?;
    /// bus.post_batch(0..5)?;
    /// assert_eq!(*receiver.recv_many(3)?, [0, 1, 2]);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[inline]
    pub fn recv_many(&mut self, limit: usize) -> Result<EventsGuard<'_, E>, RecvError> {
        let found = loop {
            if let Some(found) = self
                .at_hand(limit)
                .map(Ok)
                .or_else(|| self.wait(limit, None))
            {
                break found;
            }
        };
        self.lend(found)
    }

    /// [`recv_many`](Self::recv_many) without waiting.
    ///
    /// ```
    /// # let bus = flintbus::Bus::<u32>::builder().build()?;
    /// # let mut receiver = bus.listener("frame").subscribe()?;
    /// while let Ok(events) = receiver.try_recv_many(usize::MAX) {
    ///     println!("{} events", events.len());
    /// }
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[inline]
    pub fn try_recv_many(&mut self, limit: usize) -> Result<EventsGuard<'_, E>, TryRecvError> {
        let found = self
            .at_hand(limit)
            .map(Ok)
            .or_else(|| self.look_through_backlog(limit));
        Ok(self.lend(found.ok_or(TryRecvError::Empty)?)?)
    }

    /// [`recv_many`](Self::recv_many), waiting no longer than `timeout`.
    ///
    /// ```
    /// # let bus = flintbus::Bus::<u32>::builder().build()?;
    /// # let mut receiver = bus.listener("main").subscribe()?;
    /// assert!(receiver.recv_many_timeout(64, std::time::Duration::from_millis(1)).is_err());
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[inline]
    pub fn recv_many_timeout(
        &mut self,
        limit: usize,
        timeout: Duration,
    ) -> Result<EventsGuard<'_, E>, RecvTimeoutError> {
        let found = self
            .at_hand(limit)
            .map(Ok)
            .or_else(|| self.wait(limit, deadline_after(timeout)));
        Ok(self.lend(found.ok_or(RecvTimeoutError::TimedOut)?)?)
    }

    /// [`recv_many`](Self::recv_many) for a task. If it is cancelled, nothing has been received.
    ///
    /// ```
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let bus = flintbus::Bus::<u32>::builder().build()?;
    /// # let mut receiver = bus.listener("main").subscribe()?;
    /// # bus.start()?;
    /// bus.post_batch_async([1, 2]).await?;
    /// assert_eq!(*receiver.recv_many_async(64).await?, [1, 2]);
    /// # Ok(()) }
    /// ```
    #[inline]
    pub async fn recv_many_async(&mut self, limit: usize) -> Result<EventsGuard<'_, E>, RecvError> {
        let found = poll_fn(|context| self.poll(limit, context)).await;
        self.lend(found)
    }

    /// This receiver's counts.
    ///
    /// ```
    /// # let bus = flintbus::Bus::<u32>::builder().build()?;
    /// # let receiver = bus.listener("main").subscribe()?;
    /// bus.post(7)?;
    /// assert_eq!(receiver.stats().lag, 1);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn stats(&self) -> ListenerStats {
        self.ring.listener_stats(&self.consumer)
    }

    /// How many events can be lent without a look at the ring.
    #[inline(always)]
    fn at_hand(&mut self, limit: usize) -> Option<usize> {
        let ready = self.subscription.as_ref()?.reader.ready();
        match self.is_plain {
            true => (ready > 0).then(|| ready.min(limit.max(1))),
            false => self.resume(limit),
        }
    }

    /// [`at_hand`](Self::at_hand) for a receiver that has a filter, or has let go of its events.
    #[inline(never)]
    fn resume(&mut self, limit: usize) -> Option<usize> {
        let subscription = self.subscription.as_mut()?;
        if subscription.comes_after_others() {
            return None;
        }
        loop {
            let ready = Some(subscription.reader.resume()).filter(|&ready| ready > 0)?;
            if let Ok(count) = take_wanted(subscription, &mut self.filter, ready, limit) {
                return Some(count);
            }
        }
    }

    fn look(&mut self, limit: usize) -> Look {
        let Some(subscription) = &mut self.subscription else {
            return Look::Found(Err(RecvError::Stopped));
        };
        match subscription.next() {
            Work::Events(ready) => take_wanted(subscription, &mut self.filter, ready, limit)
                .map_or_else(Look::Skipped, |count| Look::Found(Ok(count))),
            Work::Gap(missed) => Look::Found(Err(RecvError::Gap(missed))),
            // Flushes wait for a receiver's cursor, and send it no requests.
            Work::Flush(_) | Work::Nothing => Look::Nothing,
            Work::End => {
                (self.subscription, self.pace) = (None, None);
                Look::Found(Err(RecvError::Stopped))
            }
        }
    }

    fn look_through_backlog(&mut self, limit: usize) -> Option<Result<usize, RecvError>> {
        // It stops at the events posted since it began to skip, or unwanted ones could keep it for ever.
        let mut end = None;
        loop {
            match self.look(limit) {
                Look::Found(found) => return Some(found),
                Look::Skipped(_) => {
                    let end = *end.get_or_insert_with(|| self.ring.position());
                    // At the end itself there is one more look, which may find a gap or the stop.
                    if self.consumer.cursor().get() > end {
                        break;
                    }
                }
                Look::Nothing => break,
            }
        }
        self.subscription.as_mut()?.reader.sweep();
        None
    }

    /// Returns `None` at the deadline.
    fn wait(
        &mut self,
        limit: usize,
        deadline: Option<Instant>,
    ) -> Option<Result<usize, RecvError>> {
        if let (Some(subscription), Some(pace)) = (&mut self.subscription, &mut self.pace) {
            if pace.may_be_streaming(subscription.reader.position())
                && subscription.is_at_the_front()
            {
                pace.tick();
                pace.pause_in_stream(subscription, deadline);
            }
        }
        loop {
            let is_in_time = match self.look(limit) {
                Look::Found(found) => return Some(found),
                Look::Skipped(_) => !has_passed(deadline),
                Look::Nothing => {
                    let subscription = self.subscription.as_mut()?;
                    let new = || Box::new(Pace::new(self.wait, subscription.reader.position()));
                    let pace = self.pace.get_or_insert_with(new);
                    pace.tick();
                    pace.wait(subscription, deadline, || false)
                }
            };
            if !is_in_time {
                self.subscription.as_mut()?.reader.sweep();
                return None;
            }
        }
    }

    #[inline]
    fn poll(&mut self, limit: usize, context: &Context<'_>) -> Poll<Result<usize, RecvError>> {
        while !self.budget.ran_out() {
            match self
                .at_hand(limit)
                .map_or_else(|| self.look(limit), |count| Look::Found(Ok(count)))
            {
                Look::Found(found) => {
                    self.budget.spend(found.unwrap_or(1));
                    return Poll::Ready(found);
                }
                Look::Skipped(count) => self.budget.spend(count),
                Look::Nothing => {
                    self.budget.spend(1);
                    if let Some(subscription) = &mut self.subscription {
                        ready!(
                            self.retries
                                .poll(subscription.prepare_to_sleep(context.waker()), context)
                        );
                    }
                }
            }
        }
        yield_task(context)
    }

    #[inline(always)]
    fn lend(&mut self, found: Result<usize, RecvError>) -> Result<EventsGuard<'_, E>, RecvError> {
        Ok(EventsGuard {
            count: found?,
            reader: &mut self.subscription.as_mut().ok_or(RecvError::Stopped)?.reader,
        })
    }
}

/// Begins on the first wanted events, and returns how many. The error is how many it has skipped instead.
#[inline(always)]
fn take_wanted<E>(
    subscription: &mut Subscription<E>,
    filter: &mut Option<Box<ReceiverFilter<E>>>,
    ready: usize,
    limit: usize,
) -> Result<usize, usize> {
    let limit = limit.max(1);
    let wanted = match filter {
        Some(filter) => filter.apply(subscription, ready, limit),
        None => Ok(ready.min(limit)),
    };
    match wanted {
        Ok(count) => subscription.reader.begin(count),
        Err(unwanted) => subscription.reader.advance(unwanted),
    }
    wanted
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

impl<E> Debug for Receiver<E> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Receiver")
            .field(&self.consumer.name)
            .finish()
    }
}
