//! The bus's owner: building, starting and stopping.

use std::fmt::{self, Debug, Formatter};
use std::ops::Deref;
use std::time::Duration;

use super::flush::Flushed;
use super::ring::{Ring, Settings};
use super::shutdown::{Shutdown, drain};
use super::wait::deadline_after;
use super::{BuildError, BusHandle, BusStats, DEFAULT_CAPACITY, StartError, StopTimeout};

/// An event bus. Many threads post, and every listener sees every event, in one order.
///
/// It dereferences to a [`BusHandle`], which posts, attaches, flushes and reads statistics.
///
/// ```
/// use flintbus::Bus;
///
/// let bus = Bus::<String>::builder().capacity(1024).build()?;
/// let printer = bus.listener("printer").spawn(|line: &String| println!("{line}"))?;
/// bus.start()?;
/// bus.post("hello".to_owned())?;
/// bus.stop();
/// assert_eq!(printer.stats().delivered, 1);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// # The promises
///
/// 1. **One order.** Every listener sees the same order. A post that returned before another began
///    comes first, whichever threads made them.
/// 2. **Every event is accounted for.** A post is accepted or hands its event back. For each listener,
///    `delivered + dropped + lag` is the number of events that it is owed, and `lag` is 0 once it has
///    ended. Events that it filters out or fails on count as delivered.
/// 3. **Nothing is lost by default.** A full listener makes `post` wait, asleep. Posts that wait are
///    served in order, as the listener finishes each event.
/// 4. **A dropping listener holds nobody up,** even if its callback never returns, and the memory that
///    it pins is bounded. Only [vital](BusHandle::post_vital) posts can come to wait for it.
/// 5. **Loss is visible.** [`on_gap`](crate::Listener::on_gap) is exact and comes at the place of the
///    gap, also when nothing follows it. The first loss is logged at once, and later ones at most once
///    a minute and at the stop.
/// 6. **A failure stays where it is, and is told.** A panic in a callback or a filter is counted and
///    logged, and a [flush](BusHandle::flush) reports it. One in a payload's destructor is logged.
/// 7. **Posting is lock-free, and idling is free.** [`try_post`](BusHandle::try_post) returns wherever
///    other threads are suspended. No post calls a `tracing` subscriber. An idle bus has no timer.
/// 8. **Payloads are borrowed, never cloned, and dropped once.** They are gone when a flush returns
///    `Ok`, and otherwise soon after the last listener has handled them.
/// 9. **No callback waits for itself.** Inside one, a post that would wait is handed back, a flush
///    fails at once, and a stop or a detach waits only for other listeners.
/// 10. **The lifecycle is plain.** Posts before the start are kept, a stop lets every listener drain,
///     and each wait has a form with a deadline, which holds.
/// 11. **Async calls are cancel-safe** and run on any executor. They never spin for events or room
///     inside `poll`, and a task that never has to wait yields once in 512 events.
///
/// # Dropping
///
/// Dropping the bus stops it. It waits for a lossless listener for as long as that goes on finishing
/// events, and gives up on one that finishes none for ten seconds. That time is
/// [`DROP_GRACE`](crate::DROP_GRACE) if the thread is panicking or the bus had been stopped before.
/// Listeners with a dropping policy get `DROP_GRACE` in all. To wait without a limit, call
/// [`stop`](Self::stop).
///
/// A bus has one owner, so it cannot be cloned. Share a [`handle`](Self::handle), or put it in an `Arc`.
///
/// ```compile_fail,E0277
/// let bus = flintbus::Bus::<u32>::builder().build().unwrap();
/// let other = bus.clone();
/// ```
///
/// A child made by `fork` has none of the listeners' threads, and must not use its copy of the bus or
/// of a handle. Dropping the `Bus` there does nothing. The parent is not affected.
pub struct Bus<E> {
    handle: BusHandle<E>,
    process: u32,
}

/// Sets up a [`Bus`].
#[must_use]
pub struct BusBuilder<E>(Settings<E>);

impl<E: Send + Sync + 'static> BusBuilder<E> {
    /// How many events a listener may be behind before its [`Overflow`](crate::Overflow) policy applies.
    ///
    /// There is some slack beyond that, which keeps room for posts that have been waiting. The slack
    /// is the largest power of two up to half the capacity, from 1 to 1,024. The policy applies by the
    /// time the listener is behind by the capacity, rounded up to a multiple of the slack, plus the slack.
    ///
    /// ```
    /// let bus = flintbus::Bus::<u32>::builder().capacity(1 << 20).build()?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn capacity(mut self, capacity: usize) -> Self {
        self.0.capacity = capacity;
        self
    }

    /// Keeps the last `events` events, for listeners that attach late and ask for them with
    /// [`from_history`](crate::ListenerBuilder::from_history). They take up none of the capacity. They
    /// do count towards a [budget](Self::max_bytes), and the oldest are dropped to keep within it.
    ///
    /// ```
    /// let bus = flintbus::Bus::<u32>::builder().history(2).build()?;
    /// bus.start()?;
    /// bus.post_batch([1, 2, 3])?;
    /// let mut late = bus.listener("late").from_history().subscribe()?;
    /// assert_eq!(*late.recv()?, 2);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn history(mut self, events: usize) -> Self {
        self.0.history = events;
        self
    }

    /// Makes a listener full also when its backlog weighs `bytes`. `weigh` is called once for each
    /// event, by its poster. An event that is heavier than the whole budget passes alone.
    ///
    /// The payloads that the bus holds then weigh at most twice the budget, plus the budget for each
    /// `DropNewest` listener that is behind. While a thread is preempted with such a listener's lock, one
    /// more budget of events can wait for it.
    ///
    /// Posts cost several times what they do without a budget.
    ///
    /// ```
    /// # use flintbus::{Bus, PostErrorKind};
    /// let bus = Bus::<Vec<u8>>::builder().max_bytes(1000, Vec::len).build()?;
    /// let _unread = bus.listener("slow").subscribe()?;
    /// bus.start()?;
    /// bus.try_post(vec![0; 600])?;
    /// assert_eq!(bus.try_post(vec![0; 600]).unwrap_err().kind(), PostErrorKind::Full);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn max_bytes(
        mut self,
        bytes: usize,
        weigh: impl Fn(&E) -> usize + Send + Sync + 'static,
    ) -> Self {
        self.0.budget = Some((bytes, Box::new(weigh)));
        self
    }

    /// Allocates the ring. The bus accepts posts at once, and delivers them from [`Bus::start`] on.
    ///
    /// ```
    /// # use flintbus::{BuildError, Bus};
    /// assert_eq!(Bus::<u32>::builder().capacity(0).build().unwrap_err(), BuildError::ZeroCapacity);
    /// ```
    pub fn build(self) -> Result<Bus<E>, BuildError> {
        Ok(Bus {
            handle: BusHandle {
                ring: Ring::new(self.0)?,
                flushed: Flushed::until(0),
            },
            process: std::process::id(),
        })
    }
}

impl<E: Send + Sync + 'static> Bus<E> {
    /// A builder, with [`DEFAULT_CAPACITY`], no history and no budget.
    ///
    /// ```
    /// let bus = flintbus::Bus::<String>::builder().build()?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn builder() -> BusBuilder<E> {
        BusBuilder(Settings {
            capacity: DEFAULT_CAPACITY,
            history: 0,
            budget: None,
            topic: None,
        })
    }

    /// A handle for other threads and tasks. It does not keep the bus running.
    ///
    /// ```
    /// let bus = flintbus::Bus::<u32>::builder().build()?;
    /// let handle = bus.handle();
    /// drop(bus);
    /// assert!(handle.post(7).is_err());
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn handle(&self) -> BusHandle<E> {
        self.handle.clone()
    }

    /// Without this, `bus.clone()` would find the handle's `clone`, and pass for a second owner.
    #[doc(hidden)]
    #[allow(
        clippy::should_implement_trait,
        reason = "it exists to refuse the call"
    )]
    pub fn clone(&self) -> BusHandle<E>
    where
        Self: SecondOwner,
    {
        self.handle()
    }

    /// Begins delivery. Every listener attached by now gets every event posted so far.
    ///
    /// ```
    /// let bus = flintbus::Bus::<u32>::builder().build()?;
    /// bus.post(7)?;
    /// let mut receiver = bus.listener("first").subscribe()?;
    /// bus.start()?;
    /// assert_eq!(*receiver.recv()?, 7);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn start(&self) -> Result<(), StartError> {
        self.ring.start()
    }

    /// Refuses new posts, waits until every listener has handled its backlog and ended, and reports.
    ///
    /// It works without a `start`, any number of times and from any thread. It does not wait for
    /// receivers, for listeners that have been given up on, or for the callback that calls it.
    ///
    /// ```
    /// let bus = flintbus::Bus::<u32>::builder().build()?;
    /// bus.listener("audit").spawn(|_: &u32| ())?;
    /// bus.post_batch(0..10)?;
    /// for listener in bus.stop().listeners {
    ///     assert_eq!(listener.delivered, 10);
    ///     assert!(listener.first_error.is_none() && listener.flush_error.is_none());
    /// }
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn stop(&self) -> BusStats {
        Shutdown::of_bus(&self.ring).wait(None);
        self.stats()
    }

    /// Like [`stop`](Self::stop), but gives up on the listeners that have not ended in time. Their
    /// backlogs count as dropped, and their threads end when their callbacks return.
    ///
    /// ```
    /// # use std::time::Duration;
    /// let bus = flintbus::Bus::<u32>::builder().build()?;
    /// bus.listener("stuck").spawn(|_: &u32| std::thread::sleep(Duration::MAX))?;
    /// bus.post(7)?;
    /// let late = bus.stop_timeout(Duration::from_millis(10)).unwrap_err();
    /// assert_eq!(late.given_up().next().unwrap().name, "stuck");
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn stop_timeout(&self, timeout: Duration) -> Result<BusStats, StopTimeout> {
        let deadline = deadline_after(timeout);
        Shutdown::of_bus(&self.ring).wait(deadline);
        StopTimeout::check(self.stats())
    }

    /// [`stop`](Self::stop) for a task. If it is cancelled, the bus stays stopped and goes on draining.
    ///
    /// ```
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let bus = flintbus::Bus::<u32>::builder().build()?;
    /// let report = bus.stop_async().await;
    /// # Ok(()) }
    /// ```
    pub async fn stop_async(&self) -> BusStats {
        Shutdown::of_bus(&self.ring).wait_async().await;
        self.stats()
    }
}

/// Nothing implements this.
#[diagnostic::on_unimplemented(
    message = "a `Bus` has one owner, and cannot be cloned",
    label = "dropping the bus stops it",
    note = "write `bus.handle()` for a handle that posts, or put the bus in an `Arc` to share it"
)]
pub trait SecondOwner {}

impl<E> Deref for Bus<E> {
    type Target = BusHandle<E>;

    #[inline]
    fn deref(&self) -> &BusHandle<E> {
        &self.handle
    }
}

impl<E> Drop for Bus<E> {
    fn drop(&mut self) {
        if self.process == std::process::id() {
            let had_stopped = self.ring.has_stopped();
            drain(vec![Shutdown::of_bus(&self.ring)], had_stopped);
        }
    }
}

impl<E> Debug for Bus<E> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Bus").field(&self.handle).finish()
    }
}

impl<E> Debug for BusBuilder<E> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.debug_struct("BusBuilder")
            .field("capacity", &self.0.capacity)
            .field("history", &self.0.history)
            .field("max_bytes", &self.0.budget.as_ref().map(|(bytes, _)| bytes))
            .finish()
    }
}
