//! The ways to post many events with one call.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::time::Duration;

use super::admission::Timeout;
use super::error::Rejection;
use super::post::{post_async, post_first, post_slowly};
use super::ring::{Buffer, Events, Poster};
use super::{BatchError, BusHandle, PartialBatch, PostError};

/// Fewer events than this are quicker to post one at a time than to gather.
const SHORTEST_RUN: usize = 10;

impl<E: Send + Sync + 'static> BusHandle<E> {
    /// Posts any number of events in order, waiting like [`post`](Self::post), and returns how many.
    /// Other threads' events may come between them.
    ///
    /// It takes up to 64 events from the iterator at a time, but never more than its `size_hint` says
    /// it has. If the iterator panics, what it gave is posted first.
    ///
    /// ```
    /// let bus = flintbus::Bus::<u32>::builder().build()?;
    /// let prices = vec![250, 1999, 75];
    /// assert_eq!(bus.post_batch(prices.iter().map(|cents| cents / 100))?, 3);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[inline(always)]
    pub fn post_batch<I: IntoIterator<Item = E>>(
        &self,
        events: I,
    ) -> Result<usize, BatchError<I::IntoIter>> {
        post_batch(self.ring.poster(), events.into_iter(), Timeout::NEVER)
    }

    /// Posts as many of the events as there is room for now. The error has the rest.
    ///
    /// ```
    /// let bus = flintbus::Bus::<u32>::builder().capacity(8).build()?;
    /// let _unread = bus.listener("slow").subscribe()?;
    /// bus.start()?;
    /// let refused = bus.try_post_batch(0..100).unwrap_err();
    /// let accepted = refused.accepted() as u32;
    /// assert!(refused.into_inner().eq(accepted..100));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[inline]
    pub fn try_post_batch<I: IntoIterator<Item = E>>(
        &self,
        events: I,
    ) -> Result<usize, BatchError<I::IntoIter>> {
        post_batch(
            self.ring.lock_free_poster(),
            events.into_iter(),
            Timeout::Immediate,
        )
    }

    /// Like [`post_batch`](Self::post_batch), but stops waiting for room `timeout` after it first has to.
    ///
    /// ```
    /// let bus = flintbus::Bus::<u32>::builder().build()?;
    /// bus.post_batch_timeout(0..100, std::time::Duration::from_secs(1))?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[inline]
    pub fn post_batch_timeout<I: IntoIterator<Item = E>>(
        &self,
        events: I,
        timeout: Duration,
    ) -> Result<usize, BatchError<I::IntoIter>> {
        post_batch(
            self.ring.poster(),
            events.into_iter(),
            Timeout::After(timeout),
        )
    }

    /// [`post_batch`](Self::post_batch) for a task. It takes one event from the iterator at a time. If
    /// it is cancelled, the events before that one have been posted, and that one is dropped.
    ///
    /// ```
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// let bus = flintbus::Bus::<u32>::builder().build()?;
    /// assert_eq!(bus.post_batch_async(0..100).await?, 100);
    /// # Ok(()) }
    /// ```
    pub async fn post_batch_async<I: IntoIterator<Item = E>>(
        &self,
        events: I,
    ) -> Result<usize, BatchError<I::IntoIter>> {
        let (mut events, mut accepted) = (events.into_iter(), 0);
        while let Some(event) = events.next() {
            if let Err(PostError { event, why }) = post_async(&self.ring, event).await {
                return Err(BatchError::new(accepted, why, vec![event], Some(events)));
            }
            accepted += 1;
        }
        Ok(accepted)
    }

    /// Copies events straight into the ring, waiting like [`post`](Self::post). This is the fastest
    /// way to post. Other threads' events may come between them.
    ///
    /// ```
    /// let bus = flintbus::Bus::<f32>::builder().build()?;
    /// bus.post_slice(&[0.5; 480])?;
    /// assert_eq!(bus.stats().accepted, 480);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[inline]
    pub fn post_slice(&self, events: &[E]) -> Result<(), PartialBatch>
    where
        E: Copy,
    {
        post_slice(self.ring.poster(), events)
    }
}

#[inline(always)]
pub(crate) fn post_slice<E: Copy>(
    poster: Poster<'_, E>,
    mut events: &[E],
) -> Result<(), PartialBatch> {
    let (mut accepted, mut timeout) = (0, Timeout::NEVER);
    post_all(poster, &mut events, &mut accepted, &mut timeout)
        .map_err(|why| PartialBatch { accepted, why })
}

#[inline(always)]
pub(crate) fn post_batch<E, I: Iterator<Item = E>>(
    poster: Poster<'_, E>,
    events: I,
    timeout: Timeout,
) -> Result<usize, BatchError<I>> {
    // The buffer lies on the stack. Copying a very large event to it would cost more than its claim.
    match size_of::<E>() {
        _ if events.size_hint().0 < SHORTEST_RUN => post_singly(poster, events, 0, timeout),
        0..=256 => post_in_runs::<_, _, 64>(poster, events, timeout),
        257..=2048 => post_in_runs::<_, _, 8>(poster, events, timeout),
        _ => post_singly(poster, events, 0, timeout),
    }
}

/// Posts the rest of a batch, of which `accepted` events have been posted.
#[inline(always)]
fn post_singly<E, I: Iterator<Item = E>>(
    poster: Poster<'_, E>,
    mut events: I,
    mut accepted: usize,
    mut timeout: Timeout,
) -> Result<usize, BatchError<I>> {
    while let Some(event) = events.next() {
        if let Err(event) = poster.post_fast(event) {
            if let Err(PostError { event, why }) = post_slowly(poster, Some(event), &mut timeout) {
                return Err(BatchError::new(accepted, why, vec![event], Some(events)));
            }
        }
        accepted += 1;
    }
    Ok(accepted)
}

#[inline(always)]
fn post_in_runs<E, I: Iterator<Item = E>, const N: usize>(
    poster: Poster<'_, E>,
    mut events: I,
    mut timeout: Timeout,
) -> Result<usize, BatchError<I>> {
    let mut accepted = 0;
    while let at_hand @ SHORTEST_RUN.. = events.size_hint().0 {
        let mut buffer = Buffer::<E, N>::new();
        let has_more = catch_unwind(AssertUnwindSafe(|| buffer.refill(&mut events, at_hand)));
        let posted = post_all(poster, &mut buffer, &mut accepted, &mut timeout);
        let has_more = has_more.unwrap_or_else(|panic| resume_unwind(panic));
        if let Err(why) = posted {
            let taken = std::iter::from_fn(|| buffer.pop()).collect();
            return Err(BatchError::new(
                accepted,
                why,
                taken,
                has_more.then_some(events),
            ));
        } else if !has_more {
            return Ok(accepted);
        }
    }
    post_singly(poster, events, accepted, timeout)
}

#[inline(always)]
fn post_all<E>(
    poster: Poster<'_, E>,
    events: &mut impl Events<E>,
    accepted: &mut usize,
    timeout: &mut Timeout,
) -> Result<(), Rejection> {
    while events.len() > 0 {
        *accepted += match poster.post_run_fast(events) {
            0 => post_first(poster, events, timeout)?,
            posted => posted,
        };
    }
    Ok(())
}
