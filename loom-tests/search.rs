//! Which executions of a model loom explores.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::{self, Acquire, Relaxed, Release, SeqCst};

use loom::sync::atomic::AtomicU32;

use crate::atomics::Atomic;
use crate::suspend;

/// After this many spins, an execution runs to its end without further branching. Two threads that
/// spin for a third would otherwise take turns for ever.
const SPINS_EXPLORED: u32 = 2;

#[derive(Clone, Copy)]
pub struct Search {
    /// How often loom may take the core from a thread that could go on.
    pub preemptions: usize,
    /// How many loads may return an old value. After one more, the execution finishes in one order.
    pub stale_loads: usize,
    /// loom skips schedules that it takes to be equivalent, and with a preemption bound it skips some
    /// that are not. This has it try them all.
    pub is_exhaustive: bool,
    /// Loads return the newest value, except where the model [allows](allow_stale_loads) old ones.
    pub is_scripted: bool,
}

/// What is left of the search in one execution.
struct Execution {
    search: Search,
    stale_loads: Cell<usize>,
    spins: Cell<u32>,
    leases_at_once: Cell<bool>,
    thread_numbers: Atomic<u64>,
    /// Each side of the asymmetric fence releases to its own word, and acquires from the other's.
    light_fences: AtomicU32,
    heavy_fences: AtomicU32,
    light_fence_count: Cell<usize>,
    /// In an exhaustive search each step writes this, so that no two schedules look equivalent.
    steps: Option<AtomicU32>,
    shared_word: AtomicU32,
}

// loom's threads take turns on one real thread, and so share this.
thread_local!(static EXECUTION: Cell<Option<Rc<Execution>>> = const { Cell::new(None) });

fn execution() -> Rc<Execution> {
    let execution = EXECUTION.take().expect("a model is running");
    EXECUTION.set(Some(Rc::clone(&execution)));
    execution
}

impl Search {
    /// Returns how many executions there were.
    pub fn explore(self, model: fn()) -> u64 {
        let mut loom = loom::model::Builder::new();
        (loom.preemption_bound, loom.max_branches) = (Some(self.preemptions), 50_000);
        let executions = Arc::new(std::sync::atomic::AtomicU64::new(0));
        suspend::at_each_step(|| {
            let executions = Arc::clone(&executions);
            loom.check(move || {
                executions.fetch_add(1, Relaxed);
                EXECUTION.set(Some(Rc::new(Execution {
                    search: self,
                    stale_loads: Cell::new(if self.is_scripted {
                        0
                    } else {
                        self.stale_loads
                    }),
                    spins: Cell::new(0),
                    leases_at_once: Cell::new(false),
                    thread_numbers: Atomic::new(0),
                    light_fences: AtomicU32::default(),
                    heavy_fences: AtomicU32::default(),
                    light_fence_count: Cell::new(0),
                    steps: self.is_exhaustive.then(AtomicU32::default),
                    shared_word: AtomicU32::default(),
                })));
                model();
            });
        });
        executions.load(Relaxed)
    }
}

/// Lets an exhaustive search switch threads here.
pub fn branch() {
    if let Some(steps) = &execution().steps {
        steps.fetch_add(1, Relaxed);
    }
}

/// In a scripted search, lets any `count` of the loads from here on return an old value.
pub fn allow_stale_loads(count: usize) {
    let execution = execution();
    assert!(execution.search.is_scripted, "the search is not scripted");
    execution
        .stale_loads
        .set(count + execution.search.stale_loads);
}

pub fn forbid_stale_loads() {
    execution().stale_loads.set(0);
}

pub fn must_load_newest() -> bool {
    let execution = execution();
    execution.search.is_scripted && execution.stale_loads.get() == 0
}

pub fn note_stale_load() {
    let left = &execution().stale_loads;
    match left.get() {
        0 => loom::skip_branch(),
        count => left.set(count - 1),
    }
}

/// Stands in for the count of each `Arc` whose ordering the bus relies on.
pub fn write_shared_word(ordering: Ordering) {
    execution().shared_word.fetch_add(1, ordering);
}

/// Has the later posts of this execution take leases, which they otherwise do only after thousands.
pub fn lease_at_once() {
    execution().leases_at_once.set(true);
}

pub fn leases_at_once() -> bool {
    execution().leases_at_once.get()
}

pub fn with_thread_numbers<T>(call: impl FnOnce(&Atomic<u64>) -> T) -> T {
    call(&execution().thread_numbers)
}

/// Stands in for the compiler fence. It is ordered with each heavy fence, one way or the other, and with
/// nothing else. loom's own fences would also order two light ones, and so hide a missing Acquire.
pub fn light_fence(ordering: Ordering) {
    let execution = execution();
    let count = &execution.light_fence_count;
    count.set(count.get() + 1);
    meet(&execution.light_fences, &execution.heavy_fences, ordering);
}

/// Stands in for the fence and the `membarrier` that follows it.
pub fn heavy_fence(ordering: Ordering) {
    let execution = execution();
    meet(&execution.heavy_fences, &execution.light_fences, ordering);
}

fn meet(own: &AtomicU32, other: &AtomicU32, ordering: Ordering) {
    suspend::step();
    // No weaker fence keeps a store before a later load.
    if ordering == SeqCst {
        own.fetch_add(1, Release);
        // A compare-and-swap that fails is a load of the newest value.
        let _ = other.compare_exchange(u32::MAX, 0, Acquire, Acquire);
    }
}

pub fn light_fence_count() -> usize {
    execution().light_fence_count.get()
}

/// Stands in for every spin, yield and short sleep.
pub fn spin() {
    let spins = &execution().spins;
    if spins.replace(spins.get() + 1) == SPINS_EXPLORED {
        loom::skip_branch();
    }
    loom::thread::yield_now();
}

/// Ends the race: the tidying up that follows runs in one order only.
pub fn end_of_race() {
    loom::skip_branch();
}
