//! The shared side of a bus: attaching, flushing and statistics. Its posting methods are in `posting`.

use std::fmt::{self, Debug, Formatter};
use std::sync::Arc;
use std::time::Duration;

use super::contain::Inside;
use super::flush::Flush;
use super::ring::Ring;
use super::{BusStats, FlushError, ListenerBuilder};

/// A cheap handle that posts, attaches, flushes and reads statistics from any thread or task.
///
/// It does not keep the bus running: once the [`Bus`](crate::Bus) is stopped or dropped, posts are
/// handed back.
pub struct BusHandle<E> {
    pub(super) ring: Arc<Ring<E>>,
}

impl<E: Send + Sync + 'static> BusHandle<E> {
    /// Begins to attach a listener, before or after the start. Names are labels, and may repeat.
    pub fn listener(&self, name: impl Into<String>) -> ListenerBuilder<E> {
        ListenerBuilder::new(Arc::clone(&self.ring), name.into())
    }

    /// Waits until every event accepted before this call has been handled by every listener and
    /// receiver, written out by [`on_flush`](crate::Listener::on_flush), and dropped.
    ///
    /// The error names the listeners that are behind or have failed. Inside one of this bus's callbacks
    /// it fails at once.
    pub fn flush(&self, timeout: Duration) -> Result<(), FlushError> {
        Flush::begin(&self.ring, None)?.wait(timeout)
    }

    /// [`flush`](Self::flush) for a task. It has no timer, so use the runtime's; cancelling is safe.
    pub async fn flush_async(&self) -> Result<(), FlushError> {
        Flush::begin(&self.ring, None)?.wait_async().await
    }

    /// The counts of the bus and of all its listeners.
    pub fn stats(&self) -> BusStats {
        self.ring.stats()
    }

    /// How many events a listener may be behind before its overflow policy applies.
    pub fn capacity(&self) -> usize {
        self.ring.capacity
    }

    /// Whether this thread is inside one of this bus's callbacks, filters or destructors, where it must
    /// not wait for anything that waits for the bus.
    pub fn in_callback(&self) -> bool {
        Inside::of(self.ring.id())
    }
}

impl<E> Clone for BusHandle<E> {
    fn clone(&self) -> Self {
        Self {
            ring: Arc::clone(&self.ring),
        }
    }
}

impl<E> Debug for BusHandle<E> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.debug_struct("BusHandle")
            .field("capacity", &self.ring.capacity)
            .finish_non_exhaustive()
    }
}
