//! The handle of a bus's only poster.

use std::fmt::{self, Debug, Formatter};
use std::sync::Arc;
use std::time::Duration;

use super::admission::Timeout;
use super::post::post_slowly;
use super::post_batch::{post_batch, post_slice};
use super::ring::{Refusal, Sole};
use super::{BatchError, BusHandle, PartialBatch, PostError, SolePosterError};

/// The only poster of a bus. Its posts need no atomic read-modify-write at any rate, `try_post` included.
/// A handle's posts do without one only when millions come a second, and its `try_post` never does.
///
/// While it lives, every other post is handed back as [`SolePoster`](crate::PostErrorKind::SolePoster).
/// Listeners come and go, and the bus is flushed and stopped, as usual. Those calls pay for the
/// synchronisation instead, with Linux's `membarrier` system call, and so does a listener that goes to
/// sleep. If that happens often, or on another system, it posts as a handle does.
///
/// ```
/// use flintbus::{Bus, PostErrorKind};
///
/// let bus = Bus::<u64>::builder().build()?;
/// let mut feed = bus.sole_poster()?;
/// feed.post(1)?;
/// assert_eq!(bus.post(2).unwrap_err().kind(), PostErrorKind::SolePoster);
/// drop(feed);
/// bus.post(2)?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct SolePoster<E>(Sole<E>);

impl<E: Send + Sync + 'static> BusHandle<E> {
    /// Makes the caller the bus's only poster, until the result is dropped. Posts that are waiting for
    /// room are handed back. The first call in a process can take some milliseconds.
    ///
    /// ```
    /// # use flintbus::{Bus, SolePosterError};
    /// let bus = Bus::<u64>::builder().build()?;
    /// let _feed = bus.sole_poster()?;
    /// assert_eq!(bus.sole_poster().unwrap_err(), SolePosterError::Taken);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn sole_poster(&self) -> Result<SolePoster<E>, SolePosterError> {
        Sole::new(Arc::clone(&self.ring))
            .map(SolePoster)
            .map_err(|refusal| match refusal {
                Refusal::Stopped => SolePosterError::Stopped,
                _ => SolePosterError::Taken,
            })
    }
}

impl<E: Send + Sync + 'static> SolePoster<E> {
    #[inline(always)]
    fn post_within(&mut self, event: E, timeout: Timeout) -> Result<(), PostError<E>> {
        match self.0.post_fast(event) {
            Ok(()) => Ok(()),
            Err(event) => post_slowly(self.0.poster(), Some(event), &mut { timeout }),
        }
    }

    /// Like [`BusHandle::post`].
    ///
    /// ```
    /// # let bus = flintbus::Bus::<u64>::builder().build()?;
    /// bus.sole_poster()?.post(1)?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[inline(always)]
    pub fn post(&mut self, event: E) -> Result<(), PostError<E>> {
        self.post_within(event, Timeout::NEVER)
    }

    /// Like [`BusHandle::try_post`].
    ///
    /// ```
    /// # let bus = flintbus::Bus::<u64>::builder().build()?;
    /// bus.sole_poster()?.try_post(1)?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[inline(always)]
    pub fn try_post(&mut self, event: E) -> Result<(), PostError<E>> {
        self.post_within(event, Timeout::Immediate)
    }

    /// Like [`BusHandle::post_timeout`].
    ///
    /// ```
    /// # let bus = flintbus::Bus::<u64>::builder().build()?;
    /// bus.sole_poster()?.post_timeout(1, std::time::Duration::from_secs(1))?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[inline(always)]
    pub fn post_timeout(&mut self, event: E, timeout: Duration) -> Result<(), PostError<E>> {
        self.post_within(event, Timeout::After(timeout))
    }

    /// Like [`BusHandle::post_batch`].
    ///
    /// ```
    /// # let bus = flintbus::Bus::<u64>::builder().build()?;
    /// bus.sole_poster()?.post_batch(0..100)?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[inline]
    pub fn post_batch<I: IntoIterator<Item = E>>(
        &mut self,
        events: I,
    ) -> Result<usize, BatchError<I::IntoIter>> {
        post_batch(self.0.poster(), events.into_iter(), Timeout::NEVER)
    }

    /// Like [`BusHandle::post_slice`].
    ///
    /// ```
    /// # let bus = flintbus::Bus::<u64>::builder().build()?;
    /// bus.sole_poster()?.post_slice(&[1, 2, 3])?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[inline]
    pub fn post_slice(&mut self, events: &[E]) -> Result<(), PartialBatch>
    where
        E: Copy,
    {
        post_slice(self.0.poster(), events)
    }
}

impl<E> Debug for SolePoster<E> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.debug_struct("SolePoster").finish_non_exhaustive()
    }
}
