//! Small numbers for threads. No two living threads have the same, and a thread gets one only on request.

use std::cell::Cell;

use super::{AtomicU64, number_set};

/// How many threads can have a number at once.
pub(crate) const COUNT: usize = 63;
const NONE: usize = usize::MAX;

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
    // A thread that is ending could not give a number back.
    if GUARD.try_with(|_| ()).is_ok() {
        OWN.set(number_set::take(&TAKEN, COUNT).unwrap_or(NONE));
    }
    get() != NONE
}

impl Drop for Guard {
    fn drop(&mut self) {
        if let number @ ..COUNT = OWN.replace(NONE) {
            number_set::give_back(&TAKEN, number);
        }
    }
}
