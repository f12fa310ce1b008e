//! Taking old blocks out of the table.
//!
//! An eviction has three steps. It moves the number of the oldest block on, gives up the table's
//! reference, and empties the table's entry. The entry goes last, so if the thread is suspended on the
//! way, later posts still find the block there. They drop its events and finish the eviction. A
//! thread that needs the entry, a lap later, only finishes it, since it may not run destructors.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::Core;
use super::garbage::Garbage;
use super::references::WeakRef;

/// An eviction can miss a reference that a receiver caches at that very moment. So all cached references
/// are also revoked once for this many blocks.
const BLOCKS_BETWEEN_REVOCATIONS: u64 = 32;

impl Core {
    /// The first event that the table still has.
    #[inline]
    pub(super) fn oldest_event(&self) -> u64 {
        self.geometry.first_of(self.oldest_block())
    }

    #[inline]
    fn oldest_block(&self) -> u64 {
        // Acquire: pairs with the Release in `evict_before`, so the position is then at least this.
        self.front.oldest_block.load(Acquire)
    }

    /// Takes the blocks before this one out of the table. Their events are left as garbage.
    ///
    /// # Safety
    /// The position has reached the block with this number.
    pub(super) unsafe fn evict_before(&self, number: u64) {
        let next = |oldest| (oldest < number).then_some(oldest + 1);
        // Release: pairs with the Acquire in `oldest_block`.
        while let Ok(oldest) = self.front.oldest_block.fetch_update(Release, Relaxed, next) {
            let Some(weak) = self.table.get_weak(oldest) else {
                continue;
            };
            // SAFETY: the caller's promise.
            unsafe {
                // A thread that has taken over may itself be suspended, so the entry is left to it.
                if self.release_evicted(&weak) {
                    self.vacate(oldest, &weak);
                }
            }
        }
    }

    /// The first block that is still in the table although its eviction has begun. Blocks of events
    /// without a destructor can stay until their entry is needed.
    #[inline]
    pub(super) fn stalled_eviction(&self) -> Option<u64> {
        if !self.has_destructor() {
            return None;
        }
        // Relaxed: it only saves looking at those entries again.
        let evicted = self.front.vacated_before.load(Relaxed)..self.oldest_block();
        let stalled = evicted.clone().find(|&number| self.table.has(number));
        let vacated_before = stalled.unwrap_or(evicted.end);
        if vacated_before > evicted.start {
            self.front.vacated_before.fetch_max(vacated_before, Relaxed);
        }
        stalled
    }

    /// Does what is left of another thread's eviction. That thread may be about to put the block on the
    /// garbage stack, which no other can do for it. So `if_garbage` is given the block meanwhile.
    ///
    /// # Safety
    /// The position is past the block.
    #[cold]
    pub(super) unsafe fn finish_eviction(&self, number: u64, if_garbage: impl FnOnce(Garbage<'_>)) {
        if let Some(weak) = self.table.get_weak(number) {
            // SAFETY: the caller's promise.
            unsafe {
                self.release_evicted(&weak);
                weak.as_garbage().map(if_garbage);
                self.vacate(number, &weak);
            }
        }
    }

    /// # Safety
    /// As for [`Table::vacate`](super::table::Table::vacate).
    unsafe fn vacate(&self, number: u64, weak: &WeakRef<'_>) {
        // SAFETY: the caller's promise.
        unsafe { self.table.vacate(number, weak) };
        if weak.looks_shared() || (number + 1) % BLOCKS_BETWEEN_REVOCATIONS == 0 {
            self.revoke_cached_pins();
        }
    }

    /// Gives up the table's reference. Returns false if another thread has.
    ///
    /// # Safety
    /// The block is from this ring's table, and the position is past it.
    unsafe fn release_evicted(&self, weak: &WeakRef<'_>) -> bool {
        if let Some(budget) = &self.budget {
            self.save_for_inboxes(weak.block().first(), budget.limit);
            budget.note_evicted(weak.block());
        }
        // SAFETY: the caller's promise, and the weak reference keeps the block from being reused.
        unsafe { self.table.store.release_for_table(weak.block().pointer) }
    }
}
