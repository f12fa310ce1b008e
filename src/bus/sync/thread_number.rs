//! Small numbers for threads. No two living threads have the same, and a thread gets one only on request.

use std::cell::Cell;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

/// How many threads can have a number at once.
pub(crate) const COUNT: usize = 63;
const NONE: usize = usize::MAX;

/// A bit for each number that is in use.
static TAKEN: AtomicU64 = AtomicU64::new(0);

/// Gives the thread's number back when the thread ends.
struct Guard;

thread_local! {
    /// This has no destructor, so reading it is a plain load.
    static OWN: Cell<usize> = const { Cell::new(NONE) };
    static GUARD: Guard = const { Guard };
}

/// This thread's number, or `usize::MAX` if it has none.
#[inline(always)]
pub(crate) fn get() -> usize {
    OWN.get()
}

/// Gives this thread a number unless it has one, and returns whether it has one now.
#[inline]
pub(crate) fn take() -> bool {
    get() != NONE || take_free()
}

#[cold]
fn take_free() -> bool {
    let first_free = |taken: u64| taken.trailing_ones() as usize;
    let add = |taken| (first_free(taken) < COUNT).then(|| taken | (taken + 1));
    // A thread that is ending could not give a number back.
    if GUARD.try_with(|_| ()).is_ok() {
        // Acquire: takes what the last thread did under this number from the Release in `drop`. loom
        // cannot see it, since it has numbers of its own.
        OWN.set(
            TAKEN
                .fetch_update(Acquire, Relaxed, add)
                .map_or(NONE, first_free),
        );
    }
    get() != NONE
}

impl Drop for Guard {
    fn drop(&mut self) {
        if let number @ ..COUNT = OWN.replace(NONE) {
            // Release: pairs with the Acquire in `take_free`. As is said there, loom cannot see it.
            TAKEN.fetch_and(!(1 << number), Release);
        }
    }
}
