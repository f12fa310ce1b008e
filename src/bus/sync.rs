//! The one door to atomics, cells, queues, threads, sleep and the clock.
//!
//! `--cfg flintbus_loom` swaps this file for `loom-tests/sync.rs`, so loom checks the code that ships.

pub(crate) use crossbeam_queue::ArrayQueue;
pub(crate) use std::hint::spin_loop;
pub(crate) use std::sync::Mutex;
pub(crate) use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU32, AtomicU64};
pub(crate) use std::thread::{
    Builder as ThreadBuilder, JoinHandle, current as current_thread, sleep, yield_now,
};

use std::sync::Arc;
use std::task::Wake;
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

/// A count that orders nothing and decides nothing, so models need not branch on it.
pub(crate) type Statistic = AtomicU64;

/// Whether a waiter may spin before it sleeps. Spinning changes no outcome, so models leave it out.
pub(crate) const SPINS: bool = true;

macro_rules! per_thread {
    (static $name:ident: $type:ty = $value:expr;) => {
        std::thread_local!(static $name: $type = const { $value });
    };
}
pub(crate) use per_thread;

#[inline]
pub(crate) fn now() -> Instant {
    Instant::now()
}

/// A cell with loom's interface, which tells reads from writes.
pub(crate) struct UnsafeCell<T>(std::cell::UnsafeCell<T>);

impl<T> UnsafeCell<T> {
    pub(crate) fn new(value: T) -> Self {
        Self(std::cell::UnsafeCell::new(value))
    }

    #[inline]
    pub(crate) fn with<R>(&self, read: impl FnOnce(*const T) -> R) -> R {
        read(self.0.get())
    }

    #[inline]
    pub(crate) fn with_mut<R>(&self, write: impl FnOnce(*mut T) -> R) -> R {
        write(self.0.get())
    }
}

/// Puts its thread to sleep in the kernel: a futex on Linux, and its like elsewhere.
pub(crate) struct Parker(Thread);

impl Parker {
    pub(crate) fn for_this_thread() -> Self {
        Self(thread::current())
    }

    /// Returns after a wake, after `timeout`, or for no reason.
    pub(crate) fn park(&self, timeout: Option<Duration>) {
        match timeout {
            Some(timeout) => thread::park_timeout(timeout),
            None => thread::park(),
        }
    }

    /// Sleeps briefly, for something that will not send a wake.
    pub(crate) fn nap(&self, length: Duration) {
        self.park(Some(length));
    }
}

impl Wake for Parker {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}
