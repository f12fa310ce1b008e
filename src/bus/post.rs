//! The ways to post one event.

use std::time::Duration;

use super::admission::{Timeout, cooperate, keep_trying, keep_trying_async};
use super::error::Rejection;
use super::ring::{Events, Poster, Ring};
use super::{BusHandle, PostError};

impl<E: Send + Sync + 'static> BusHandle<E> {
    /// Posts an event, and sleeps while a lossless listener is full. Posts that wait are served in the
    /// order they came.
    ///
    /// It hands the event back if the bus has stopped, or if it would have to wait before the start or
    /// inside one of this bus's callbacks.
    ///
    /// ```
    /// # use flintbus::{Bus, PostErrorKind};
    /// let bus = Bus::<&str>::builder().build()?;
    /// bus.post("opened")?;
    /// bus.stop();
    /// let refused = bus.post("too late").unwrap_err();
    /// assert_eq!(refused.kind(), PostErrorKind::Stopped);
    /// assert_eq!(refused.into_inner(), "too late");
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[inline(always)]
    pub fn post(&self, event: E) -> Result<(), PostError<E>> {
        post(self.ring.poster(), event, Timeout::NEVER)
    }

    /// Posts an event if there is room for it now.
    ///
    /// This call is lock-free. It returns wherever other threads are suspended, and it says `Full` only
    /// if a lossless listener is at least the bus's capacity behind. On Linux, if `E` has no destructor
    /// and the listeners are threads, it takes no lock, does not call the allocator and runs none of
    /// your code (but for the weighing function of a [budget](crate::BusBuilder::max_bytes)). It is then
    /// safe in a signal handler or a real-time thread.
    ///
    /// A thread that is suspended in the middle of its own post does delay the listeners at its event.
    ///
    /// On Linux, a thread that calls `post` millions of times a second gets a lease, which spares each post
    /// its compare-and-swap. `try_post` takes no lease, and a bus on which it is used gives out no more. The
    /// first call may spend some microseconds in the kernel to revoke one.
    ///
    /// ```
    /// # use flintbus::{Bus, PostErrorKind};
    /// let bus = Bus::<u32>::builder().capacity(4).build()?;
    /// let _unread = bus.listener("slow").subscribe()?;
    /// bus.start()?;
    /// let refused = (0..).find_map(|event| bus.try_post(event).err()).unwrap();
    /// assert_eq!((refused.kind(), refused.listener()), (PostErrorKind::Full, Some("slow")));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[inline(always)]
    pub fn try_post(&self, event: E) -> Result<(), PostError<E>> {
        post(self.ring.lock_free_poster(), event, Timeout::Immediate)
    }

    /// Like [`post`](Self::post), but waits for room no longer than `timeout`.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use flintbus::{Bus, PostErrorKind};
    /// let bus = Bus::<u32>::builder().capacity(4).build()?;
    /// let _unread = bus.listener("slow").subscribe()?;
    /// bus.start()?;
    /// let post = |event| bus.post_timeout(event, Duration::from_millis(10)).err();
    /// assert_eq!((0..).find_map(post).unwrap().kind(), PostErrorKind::TimedOut);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[inline(always)]
    pub fn post_timeout(&self, event: E, timeout: Duration) -> Result<(), PostError<E>> {
        post(self.ring.poster(), event, Timeout::After(timeout))
    }

    /// [`post`](Self::post) for a task, on any runtime. Tasks and threads wait in the same queue.
    ///
    /// If it is cancelled, nothing has been posted, and the event is dropped with the future. Now and
    /// then it yields although there is room.
    ///
    /// ```
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// let bus = flintbus::Bus::<u32>::builder().build()?;
    /// bus.post_async(7).await?;
    /// assert_eq!(bus.stats().accepted, 1);
    /// # Ok(()) }
    /// ```
    #[inline]
    pub async fn post_async(&self, event: E) -> Result<(), PostError<E>> {
        post_async(&self.ring, event).await
    }

    /// Posts an event that listeners with a dropping policy get too, in its place among the others.
    ///
    /// Such a listener can hold as many vital events as it may be events behind, and 1,024 more. On a
    /// bus with a [budget](crate::BusBuilder::max_bytes) they also weigh no more than that. Beyond
    /// this the post waits for it, as every post waits for a lossless listener.
    ///
    /// A vital post allocates, and takes a lock that listeners hold for a moment.
    ///
    /// ```
    /// # use flintbus::{Bus, Overflow};
    /// let bus = Bus::<&str>::builder().capacity(4).build()?;
    /// let mut screen = bus.listener("screen").overflow(Overflow::DropOldest).subscribe()?;
    /// bus.start()?;
    /// bus.post_vital("job failed")?;
    /// bus.post_batch(["chatter"; 100])?;
    /// assert_eq!(*screen.recv()?, "job failed");
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn post_vital(&self, event: E) -> Result<(), PostError<E>> {
        post_vital(&self.ring, event, Timeout::NEVER)
    }

    /// [`post_vital`](Self::post_vital) without waiting for room.
    ///
    /// ```
    /// let bus = flintbus::Bus::<&str>::builder().build()?;
    /// // A poster that must never wait can fall back on an ordinary post.
    /// bus.try_post_vital("job ended").or_else(|refused| bus.try_post(refused.into_inner()))?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn try_post_vital(&self, event: E) -> Result<(), PostError<E>> {
        post_vital(&self.ring, event, Timeout::Immediate)
    }

    /// [`post_vital`](Self::post_vital), waiting for room no longer than `timeout`.
    ///
    /// ```
    /// let bus = flintbus::Bus::<&str>::builder().build()?;
    /// bus.post_vital_timeout("job ended", std::time::Duration::from_secs(1))?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn post_vital_timeout(&self, event: E, timeout: Duration) -> Result<(), PostError<E>> {
        post_vital(&self.ring, event, Timeout::After(timeout))
    }

    /// [`post_vital`](Self::post_vital) for a task. If it is cancelled, nothing has been posted.
    ///
    /// ```
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// let bus = flintbus::Bus::<&str>::builder().build()?;
    /// bus.post_vital_async("job ended").await?;
    /// # Ok(()) }
    /// ```
    pub async fn post_vital_async(&self, event: E) -> Result<(), PostError<E>> {
        cooperate(1).await;
        let (ring, mut event) = (&*self.ring, Some(event));
        let weight = ring.weigh(&event);
        let outcome = keep_trying_async(ring, weight, |priority| {
            ring.post_vital(&mut event, weight, priority)
        })
        .await;
        hand_back(outcome, event)
    }
}

#[inline(always)]
pub(crate) fn post<E>(
    poster: Poster<'_, E>,
    event: E,
    timeout: Timeout,
) -> Result<(), PostError<E>> {
    match poster.post_fast(event) {
        Ok(()) => Ok(()),
        // In an `Option` it is a copy, so the event itself can stay in registers on the fast path.
        Err(event) => post_slowly(poster, Some(event), &mut { timeout }),
    }
}

#[cold]
#[inline(never)]
pub(crate) fn post_slowly<E>(
    poster: Poster<'_, E>,
    mut event: Option<E>,
    timeout: &mut Timeout,
) -> Result<(), PostError<E>> {
    let outcome = post_first(poster, &mut event, timeout);
    hand_back(outcome.map(drop), event)
}

/// Posts at least the first of `events`, waiting for room if need be. Returns how many it posted.
pub(crate) fn post_first<E>(
    poster: Poster<'_, E>,
    events: &mut impl Events<E>,
    timeout: &mut Timeout,
) -> Result<usize, Rejection> {
    let (ring, mut posted) = (poster.ring(), 0);
    let weight = ring.weigh(events);
    let attempt = |priority| {
        poster
            .post_run(events, weight, priority)
            .map(|count| posted = count)
    };
    keep_trying(ring, weight, timeout, attempt).map(|()| posted)
}

#[inline]
pub(crate) async fn post_async<E>(ring: &Ring<E>, event: E) -> Result<(), PostError<E>> {
    cooperate(1).await;
    let Err(event) = ring.poster().post_fast(event) else {
        return Ok(());
    };
    let mut event = Some(event);
    let weight = ring.weigh(&event);
    let attempt = |priority| {
        ring.poster()
            .post_run(&mut event, weight, priority)
            .map(drop)
    };
    let outcome = keep_trying_async(ring, weight, attempt).await;
    hand_back(outcome, event)
}

fn post_vital<E: Send + Sync + 'static>(
    ring: &Ring<E>,
    event: E,
    mut timeout: Timeout,
) -> Result<(), PostError<E>> {
    let mut event = Some(event);
    let weight = ring.weigh(&event);
    let outcome = keep_trying(ring, weight, &mut timeout, |priority| {
        ring.post_vital(&mut event, weight, priority)
    });
    hand_back(outcome, event)
}

#[inline]
fn hand_back<E>(outcome: Result<(), Rejection>, event: Option<E>) -> Result<(), PostError<E>> {
    outcome.map_err(|why| PostError {
        event: event.expect("a refused event is not taken"),
        why,
    })
}
