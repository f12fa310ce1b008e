//! What `src/bus/sync.rs` is under loom. Only the queue, the futex and the clock are stand-ins.

pub(crate) use loom::cell::UnsafeCell;
pub(crate) use loom::sync::Mutex;
pub(crate) use loom::sync::atomic::{AtomicBool, AtomicU8, AtomicU32, AtomicU64};
pub(crate) use loom::thread::{Builder as ThreadBuilder, JoinHandle, current as current_thread};

pub(crate) use crate::support::{spin as spin_loop, spin as yield_now};

use std::cell::{RefCell, RefMut};
use std::collections::VecDeque;
use std::sync::atomic::Ordering::{self, Acquire, Relaxed, Release};
use std::sync::{Arc, LazyLock};
use std::task::Wake;
use std::time::{Duration, Instant};

pub(crate) type Statistic = std::sync::atomic::AtomicU64;

pub(crate) const SPINS: bool = false;

macro_rules! per_thread {
    (static $name:ident: $type:ty = $value:expr;) => {
        loom::thread_local!(static $name: $type = $value);
    };
}
pub(crate) use per_thread;

/// Time stands still: a timeout of zero has passed, and no other ever does.
pub(crate) fn now() -> Instant {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    *START
}

pub(crate) fn sleep(_: Duration) {
    yield_now();
}

/// The futex. It never times out, so a lost wake-up is a deadlock, which loom reports.
pub(crate) struct Parker {
    state: AtomicU8,
    thread: loom::thread::Thread,
}

const AWAKE: u8 = 0;
const ASLEEP: u8 = 1;
const WOKEN: u8 = 2;

impl Parker {
    pub(crate) fn for_this_thread() -> Self {
        Self {
            state: AtomicU8::new(AWAKE),
            thread: loom::thread::current(),
        }
    }

    pub(crate) fn park(&self, _: Option<Duration>) {
        if self.state.swap(ASLEEP, Acquire) != WOKEN {
            loom::thread::park();
        }
        self.state.swap(AWAKE, Acquire);
    }

    pub(crate) fn nap(&self, length: Duration) {
        sleep(length);
    }
}

impl Wake for Parker {
    fn wake(self: Arc<Self>) {
        if self.state.swap(WOKEN, Release) == ASLEEP {
            self.thread.unpark();
        }
    }
}

/// crossbeam's queue, with no more ordering than any queue has: a push comes before its pop. loom
/// switches threads only just before an atomic operation, so each method is one step.
pub(crate) struct ArrayQueue<T> {
    step: AtomicU8,
    capacity: usize,
    items: RefCell<VecDeque<T>>,
}

// SAFETY: loom runs one thread at a time.
unsafe impl<T: Send> Sync for ArrayQueue<T> {}

impl<T> ArrayQueue<T> {
    pub(crate) fn new(capacity: usize) -> Self {
        Self {
            step: AtomicU8::new(0),
            capacity,
            items: RefCell::default(),
        }
    }

    fn items(&self, ordering: Ordering) -> RefMut<'_, VecDeque<T>> {
        self.step.fetch_add(1, ordering);
        self.items.borrow_mut()
    }

    pub(crate) fn push(&self, item: T) -> Result<(), T> {
        let mut items = self.items(Release);
        if items.len() == self.capacity {
            return Err(item);
        }
        items.push_back(item);
        Ok(())
    }

    pub(crate) fn force_push(&self, item: T) -> Option<T> {
        let mut items = self.items(Release);
        items.push_back(item);
        if items.len() > self.capacity {
            items.pop_front()
        } else {
            None
        }
    }

    pub(crate) fn pop(&self) -> Option<T> {
        self.items(Acquire).pop_front()
    }

    pub(crate) fn len(&self) -> usize {
        self.items(Relaxed).len()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub(crate) fn is_full(&self) -> bool {
        self.len() == self.capacity
    }
}
