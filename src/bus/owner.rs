//! The bus's owner: building, starting and stopping.

use std::fmt::{self, Debug, Formatter};
use std::marker::PhantomData;
use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use super::ending::Ending;
use super::ring::Ring;
use super::wait::deadline_after;
use super::{
    BuildError, BusHandle, BusStats, DEFAULT_CAPACITY, DROP_GRACE, Overflow, StartError,
    StopTimeout,
};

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
/// Dropping it stops it and waits for its lossless listeners, like [`stop`](Self::stop), but gives up
/// on those with a dropping policy after [`DROP_GRACE`].
///
/// A child made by `fork` has none of the listeners' threads, and must not use its copy of the bus or
/// of a handle. Dropping the `Bus` there does nothing. The parent is not affected.
pub struct Bus<E> {
    handle: BusHandle<E>,
    process: u32,
}

/// Sets up a [`Bus`].
#[must_use]
pub struct BusBuilder<E> {
    capacity: usize,
    events: PhantomData<fn(E)>,
}

impl<E: Send + Sync + 'static> BusBuilder<E> {
    /// How many events a listener may be behind before its [`Overflow`] policy applies.
    ///
    /// The policy applies by the time it is `capacity` rounded up to whole blocks, plus one block,
    /// behind. A block is the largest power of two up to half the capacity, from 1 to 1,024.
    pub fn capacity(mut self, capacity: usize) -> Self {
        self.capacity = capacity;
        self
    }

    /// Allocates the ring. The bus accepts posts at once, and delivers them from [`Bus::start`] on.
    pub fn build(self) -> Result<Bus<E>, BuildError> {
        let ring = Arc::new(Ring::new(self.capacity)?);
        Ok(Bus {
            handle: BusHandle { ring },
            process: std::process::id(),
        })
    }
}

impl<E: Send + Sync + 'static> Bus<E> {
    /// A builder, with [`DEFAULT_CAPACITY`].
    pub fn builder() -> BusBuilder<E> {
        BusBuilder {
            capacity: DEFAULT_CAPACITY,
            events: PhantomData,
        }
    }

    /// A handle for other threads and tasks. It does not keep the bus running.
    pub fn handle(&self) -> BusHandle<E> {
        self.handle.clone()
    }

    /// Begins delivery. Every listener attached by now gets every event posted so far.
    pub fn start(&self) -> Result<(), StartError> {
        self.ring.start()
    }

    /// Refuses new posts, waits until every listener has handled its backlog and ended, and reports.
    ///
    /// It works without a `start`, any number of times and from any thread. It does not wait for
    /// receivers, for listeners that have been given up on, or for the callback that calls it.
    pub fn stop(&self) -> BusStats {
        Ending::of_bus(&self.ring).wait(None);
        self.stats()
    }

    /// Like [`stop`](Self::stop), but gives up on the listeners that have not ended in time. Their
    /// backlogs count as dropped, and their threads end when their callbacks return.
    pub fn stop_timeout(&self, timeout: Duration) -> Result<BusStats, StopTimeout> {
        let deadline = deadline_after(timeout);
        Ending::of_bus(&self.ring).wait(deadline);
        StopTimeout::check(self.stats())
    }

    /// [`stop`](Self::stop) for a task. If it is cancelled, the bus stays stopped and goes on draining.
    pub async fn stop_async(&self) -> BusStats {
        Ending::of_bus(&self.ring).wait_async().await;
        self.stats()
    }
}

impl<E> Deref for Bus<E> {
    type Target = BusHandle<E>;

    #[inline]
    fn deref(&self) -> &BusHandle<E> {
        &self.handle
    }
}

impl<E> Drop for Bus<E> {
    fn drop(&mut self) {
        if self.process != std::process::id() {
            return;
        }
        let deadline = deadline_after(DROP_GRACE);
        Ending::of_bus(&self.ring)
            .only(|seat| seat.overflow != Overflow::Block)
            .wait(deadline);
        Ending::of_bus(&self.ring).wait(None);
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
            .field("capacity", &self.capacity)
            .finish()
    }
}
