//! What `src/bus/sync/` is under loom. The futex, the clock and other crates' parts are stand-ins,
//! each with no more ordering than the real one promises.

#[path = "../src/bus/sync/number_set.rs"]
mod number_set;

pub(crate) use loom::sync::{Mutex, MutexGuard, RwLock};
pub(crate) use loom::thread::{Builder as ThreadBuilder, JoinHandle, current as current_thread};

pub(crate) use crate::search::{heavy_fence as fence, light_fence};
pub(crate) use crate::search::{leases_at_once, spin as spin_loop, spin as yield_now};

use std::cell::RefCell;
use std::collections::VecDeque;
use std::ops::{Deref, Range};
use std::sync::atomic::Ordering::{self, AcqRel, Acquire, Relaxed, Release};
use std::sync::{Arc, LazyLock};
use std::task::{Wake, Waker};
use std::time::{Duration, Instant};

use loom::cell::UnsafeCell;

use crate::atomics::Atomic;
use crate::suspend::step;

pub(crate) type Statistic = std::sync::atomic::AtomicU64;

pub(crate) const IS_MODEL: bool = true;

pub(crate) type AtomicBool = Atomic<bool>;
pub(crate) type AtomicU8 = Atomic<u8>;
pub(crate) type AtomicU32 = Atomic<u32>;
pub(crate) type AtomicU64 = Atomic<u64>;
pub(crate) type AtomicUsize = Atomic<usize>;
pub(crate) type AtomicPtr<T> = Atomic<*mut T>;

macro_rules! per_thread {
    (static $name:ident: $type:ty = $value:expr;) => {
        loom::thread_local!(static $name: $type = $value);
    };
}
pub(crate) use per_thread;

/// A thread keeps its number unless the model has it call `give_back`.
pub(crate) mod thread_number {
    use std::cell::Cell;

    use super::number_set;
    use crate::search::with_thread_numbers;

    pub(crate) const COUNT: usize = 3;
    const NONE: usize = usize::MAX;

    loom::thread_local!(static OWN: Cell<usize> = Cell::new(NONE));

    pub(crate) fn get() -> usize {
        OWN.try_with(Cell::get).unwrap_or(NONE)
    }

    pub(crate) fn take() -> bool {
        if get() == NONE {
            let number = with_thread_numbers(|taken| number_set::take(taken, COUNT));
            OWN.with(|own| own.set(number.expect("too many threads take leases")));
        }
        true
    }

    pub(super) fn give_back() {
        if let number @ ..COUNT = OWN.with(|own| own.replace(NONE)) {
            with_thread_numbers(|taken| number_set::give_back(taken, number));
        }
    }
}

/// No padding, because loom's threads have small stacks.
pub(crate) struct Padded<T>(T);

impl<T> Padded<T> {
    pub(crate) fn new(value: T) -> Self {
        Self(value)
    }
}

impl<T> Deref for Padded<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

/// Time stands still: a timeout of zero has passed, and no other ever does.
pub(crate) fn now() -> Instant {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    *START
}

pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    let guard = mutex.lock().expect("a panic ends the process");
    step();
    guard
}

pub(crate) fn into_inner<T>(shared: Arc<T>) -> Option<T> {
    crate::search::write_shared_word(AcqRel);
    Arc::into_inner(shared)
}

pub(crate) fn adopt_builder(_: Option<std::thread::Builder>) -> Option<ThreadBuilder> {
    None
}

pub(crate) fn clear(marks: &mut [AtomicU8]) {
    marks.iter_mut().for_each(|mark| mark.overwrite(0));
}

/// A swap stands in for the store. A compare-and-swap that has missed a store comes before it, but loom
/// leaves the two unordered, and would let a thread that has seen the store load the older value.
pub(crate) fn overwrite_mark(mark: &AtomicU8, value: u8) {
    mark.swap(value, std::sync::atomic::Ordering::Relaxed);
}

/// The tail alone. The public calls would also take locks, which order memory by themselves.
impl<E> super::BusHandle<E> {
    pub(crate) fn position(&self) -> u64 {
        self.ring.position()
    }

    /// Writes the tail word as a flush does, and returns the position.
    pub(crate) fn write_tail(&self) -> u64 {
        let position = self.ring.begin_flush();
        self.ring.end_flush();
        position
    }

    /// Reading the position takes a light fence only while there is a lease.
    pub(crate) fn is_leased(&self) -> bool {
        let before = crate::search::light_fence_count();
        self.position();
        crate::search::light_fence_count() > before
    }

    /// Does what the end of this thread would, and leaves its leases to the next owner of its number.
    pub(crate) fn end_thread(&self) {
        thread_number::give_back();
    }
}

/// A model has no thread that reports warnings, and takes that thread's steps itself.
impl<E> super::BusHandle<E> {
    pub(crate) fn take_warning_flag(&self) -> bool {
        self.ring.warnings.take_raised()
    }

    pub(crate) fn take_unreported_losses(&self) -> u64 {
        super::warnings::Reports::take_losses(&*self.ring, true).events
    }
}

/// A cell for each slot, so that loom fails any read or write of an event that races with a write.
pub(crate) struct AccessCheck(Box<[UnsafeCell<()>]>);

impl AccessCheck {
    pub(crate) fn new(slots: usize) -> Self {
        Self((0..slots).map(|_| UnsafeCell::new(())).collect())
    }

    pub(crate) fn read(&self, slots: Range<usize>) {
        self.0[slots].iter().for_each(|slot| slot.with(|_| ()));
    }

    pub(crate) fn write(&self, slots: Range<usize>) {
        self.0[slots].iter().for_each(|slot| slot.with_mut(|_| ()));
    }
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

    pub(crate) fn nap(&self, _: Duration) {
        yield_now();
    }
}

impl Wake for Parker {
    fn wake(self: Arc<Self>) {
        if self.state.swap(WOKEN, Release) == ASLEEP {
            self.thread.unpark();
        }
    }
}

/// A value that changes in single steps. loom switches threads only just before an atomic operation.
struct Stepped<T> {
    steps: AtomicU32,
    value: RefCell<T>,
}

// SAFETY: loom runs one thread at a time.
unsafe impl<T: Send> Sync for Stepped<T> {}

impl<T: Default> Stepped<T> {
    fn new() -> Self {
        Self {
            steps: AtomicU32::new(0),
            value: RefCell::default(),
        }
    }

    fn with<R>(&self, ordering: Ordering, change: impl FnOnce(&mut T) -> R) -> R {
        self.steps.fetch_add(1, ordering);
        change(&mut self.value.borrow_mut())
    }
}

/// Registering and taking are ordered with each other, as `atomic-waker` promises.
pub(crate) struct AtomicWaker(Stepped<Option<Waker>>);

impl AtomicWaker {
    pub(crate) fn new() -> Self {
        Self(Stepped::new())
    }

    pub(crate) fn register(&self, waker: &Waker) {
        self.0.with(AcqRel, |place| place.replace(waker.clone()));
    }

    pub(crate) fn take(&self) -> Option<Waker> {
        self.0.with(AcqRel, Option::take)
    }
}

/// crossbeam's queue: a push comes before its pop.
pub(crate) struct SegQueue<T>(Stepped<VecDeque<T>>);

impl<T> SegQueue<T> {
    pub(crate) fn new() -> Self {
        Self(Stepped::new())
    }

    pub(crate) fn push(&self, item: T) {
        self.0.with(Release, |items| items.push_back(item));
    }

    pub(crate) fn pop(&self) -> Option<T> {
        self.0.with(Acquire, VecDeque::pop_front)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.with(Relaxed, |items| items.is_empty())
    }
}

/// A cell that one thread at a time sets, and that others may see late.
pub(crate) struct OnceLock<T> {
    is_set: AtomicBool,
    value: std::sync::OnceLock<T>,
}

impl<T> Default for OnceLock<T> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T> OnceLock<T> {
    pub(crate) fn new() -> Self {
        Self {
            is_set: AtomicBool::new(false),
            value: std::sync::OnceLock::new(),
        }
    }

    pub(crate) fn get(&self) -> Option<&T> {
        self.is_set.load(Acquire).then(|| self.value.get())?
    }

    pub(crate) fn get_or_init(&self, make: impl FnOnce() -> T) -> &T {
        self.get().unwrap_or_else(|| {
            let value = self.value.get_or_init(make);
            self.is_set.store(true, Release);
            value
        })
    }

    pub(crate) fn take(&mut self) -> Option<T> {
        self.value.take()
    }
}
