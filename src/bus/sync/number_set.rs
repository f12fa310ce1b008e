//! The set of thread numbers that are in use, a bit for each. loom's build shares this file.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::AtomicU64;

/// Takes the lowest free number below `count`, which is less than 64.
pub(super) fn take(taken: &AtomicU64, count: usize) -> Option<usize> {
    let first_free = |taken: u64| taken.trailing_ones() as usize;
    let add = |taken| (first_free(taken) < count).then(|| taken | (taken + 1));
    // Acquire: takes the last owner's leases from the Release in `give_back`.
    let before = taken.fetch_update(Acquire, Relaxed, add);
    before.ok().map(first_free)
}

pub(super) fn give_back(taken: &AtomicU64, number: usize) {
    // Release: pairs with the Acquire in `take`.
    taken.fetch_and(!(1 << number), Release);
}
