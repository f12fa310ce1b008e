//! The one door to atomics, locks, queues, threads, sleep and the clock.
//!
//! `--cfg flintbus_loom` swaps this file for `loom-tests/sync.rs`, so loom checks the code that ships.

mod number_set;
pub(crate) mod thread_number;

pub(crate) use atomic_waker::AtomicWaker;
pub(crate) use crossbeam_queue::SegQueue;
pub(crate) use crossbeam_utils::CachePadded as Padded;
pub(crate) use std::hint::spin_loop;
pub(crate) use std::sync::atomic::{
    AtomicBool, AtomicPtr, AtomicU8, AtomicU32, AtomicU64, AtomicUsize,
};
/// The light side of an asymmetric fence only restrains the compiler. loom has a stand-in for the pair.
pub(crate) use std::sync::atomic::{compiler_fence as light_fence, fence};
pub(crate) use std::sync::{Mutex, MutexGuard, OnceLock, RwLock};
pub(crate) use std::thread::{
    Builder as ThreadBuilder, JoinHandle, current as current_thread, yield_now,
};

use std::ops::Range;
use std::sync::{Arc, PoisonError};
use std::task::Wake;
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

/// A count or a hint that orders nothing and decides no outcome, so models need not branch on it.
pub(crate) type Statistic = AtomicU64;

/// Whether this is loom's build. It leaves out what changes no outcome: spinning, napping and the
/// background threads.
pub(crate) const IS_MODEL: bool = false;

macro_rules! per_thread {
    (static $name:ident: $type:ty = $value:expr;) => {
        std::thread_local!(static $name: $type = const { $value });
    };
}
pub(crate) use per_thread;

/// Whether threads take leases however slowly they post. Some of loom's models do.
#[inline(always)]
pub(crate) fn leases_at_once() -> bool {
    false
}

#[inline]
pub(crate) fn now() -> Instant {
    Instant::now()
}

/// The bus's state is whole whenever it runs a user's code, so a poisoned lock is of no concern.
#[inline]
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// [`Arc::into_inner`], for a caller who relies on its ordering. loom does not see into an `Arc`.
#[inline]
pub(crate) fn into_inner<T>(shared: Arc<T>) -> Option<T> {
    Arc::into_inner(shared)
}

/// Takes a user's builder. loom has builders of its own.
pub(crate) fn adopt_builder(builder: Option<thread::Builder>) -> Option<ThreadBuilder> {
    builder
}

#[inline]
pub(crate) fn clear(marks: &mut [AtomicU8]) {
    marks.iter_mut().for_each(|mark| *mark.get_mut() = 0);
}

/// A Relaxed store to a mark that another thread may be changing with a compare-and-swap.
#[inline]
pub(crate) fn overwrite_mark(mark: &AtomicU8, value: u8) {
    mark.store(value, std::sync::atomic::Ordering::Relaxed);
}

/// Under loom, checks that the reads and writes of a block's events do not race. Here it is nothing.
pub(crate) struct AccessCheck;

impl AccessCheck {
    pub(crate) fn new(_slots: usize) -> Self {
        Self
    }

    #[inline(always)]
    pub(crate) fn read(&self, _slots: Range<usize>) {}

    #[inline(always)]
    pub(crate) fn write(&self, _slots: Range<usize>) {}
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
