//! Where a `DropOldest` receiver leaves its reference to a block between two receives.
//!
//! Such a receiver must not keep a block that has left the table, since it may never come back for it.
//! Counting the reference for each event would take two read-modify-writes of a word that all readers
//! share. So it caches the reference in a word of its own, from which an eviction can revoke it.

use std::ptr::{NonNull, null_mut, without_provenance_mut};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::Core;
use super::block::Header;
use super::cursors::{Cursor, OwnedCursor, Set};
use super::references::OwnedBlockRef;
use crate::bus::sync::AtomicPtr;

/// What the word holds when it holds no reference. With all but the first, the cursor is in the set.
const UNLISTED: *mut Header = null_mut();
const EMPTY: *mut Header = without_provenance_mut(1);
/// The receiver has taken its reference out. Nobody else writes the word, so a store puts it back.
const IN_USE: *mut Header = without_provenance_mut(2);
/// Another thread is giving the reference up. The receiver caches no other meanwhile, so however many
/// such threads are suspended, they keep one block for it.
const REVOKING: *mut Header = without_provenance_mut(3);

#[inline(always)]
fn block_in(word: *mut Header) -> Option<NonNull<Header>> {
    NonNull::new(word).filter(|_| word > REVOKING)
}

/// The word, which lies in a cursor. It stays as it is when the cursor passes to another listener.
pub(super) struct PinCache(AtomicPtr<Header>);

impl PinCache {
    pub(super) fn new() -> Self {
        Self(AtomicPtr::new(UNLISTED))
    }
}

/// A receiver's side of its cache: what it last wrote to the word.
pub(super) struct CachedPin(*mut Header);

impl CachedPin {
    pub(super) const NONE: Self = Self(EMPTY);

    /// Whether this is the block that was cached last. It may have been revoked since.
    #[inline(always)]
    pub(super) fn is(&self, block: *mut Header) -> bool {
        self.0 == block && block > REVOKING
    }

    /// Moves the reference into the cache, or else gives it up.
    ///
    /// # Safety
    /// This is the only `CachedPin` of the cursor, and the cursor and the block are of one ring.
    #[inline(always)]
    pub(super) unsafe fn put(&mut self, cursor: &OwnedCursor, block: &mut OwnedBlockRef) {
        if self.0 == IN_USE || self.take_word(cursor) {
            self.0 = block.take_raw().map_or(EMPTY, NonNull::as_ptr);
            // Release: pairs with the Acquire in `revoke_cached_pins`, so every read of the events comes
            // before their drop.
            cursor.pin_cache.0.store(self.0, Release);
        } else {
            block.set(None);
        }
    }

    /// Makes the word this receiver's to write, unless it holds a reference or is being revoked.
    #[inline(never)]
    fn take_word(&self, cursor: &OwnedCursor) -> bool {
        let word = &cursor.pin_cache.0;
        // Acquire: pairs with the Release in `revoke_cached_pins`, so the cursor joins the set after it has
        // been taken out. loom cannot see that, because it applies read-modify-writes in the order in
        // which it runs them.
        match word.compare_exchange(EMPTY, IN_USE, Relaxed, Acquire) {
            Err(UNLISTED) => cursor.join(Set::CachesPin),
            outcome => return outcome.is_ok(),
        }
        true
    }

    /// Moves the reference out of the cache. Returns false if there is none.
    ///
    /// # Safety
    /// As for `put`.
    #[inline(always)]
    pub(super) unsafe fn take(&mut self, cursor: &Cursor, block: &mut OwnedBlockRef) -> bool {
        let Some(cached) = block_in(self.0) else {
            return false;
        };
        // Relaxed: this thread put the reference there.
        let word = &cursor.pin_cache.0;
        let is_taken = word
            .compare_exchange(self.0, IN_USE, Relaxed, Relaxed)
            .is_ok();
        self.0 = if is_taken { IN_USE } else { EMPTY };
        if is_taken {
            // SAFETY: the swap has given this thread the reference, which is to a block of that ring.
            unsafe { block.set_raw(Some(cached)) };
        }
        is_taken
    }

    /// Gives up the reference, whether it is in `block` or in the cache.
    ///
    /// # Safety
    /// As for `put`.
    #[inline]
    pub(super) unsafe fn clear(&mut self, cursor: &Cursor, block: &mut OwnedBlockRef) {
        // SAFETY: the caller's promise.
        if self.0 == IN_USE || unsafe { self.take(cursor, block) } {
            self.0 = EMPTY;
            // Relaxed: nothing is handed over.
            cursor.pin_cache.0.store(EMPTY, Relaxed);
        }
        block.set(None);
    }
}

impl Core {
    /// Gives up every cached reference. Receivers that are still reading take theirs anew, and those
    /// that have stalled are not looked at again.
    #[cold]
    pub(super) fn revoke_cached_pins(&self) {
        self.cursors
            .for_each_in(Set::CachesPin, |cursor, leave_set| {
                let word = &cursor.pin_cache.0;
                let revoke = |seen| (seen == EMPTY || seen > REVOKING).then_some(REVOKING);
                // Acquire: pairs with the Release in `CachedPin::put`.
                if let Ok(seen) = word.fetch_update(Acquire, Relaxed, revoke) {
                    if let Some(block) = block_in(seen) {
                        // SAFETY: the update has given this thread the reference, to a block of this ring.
                        unsafe { self.table.store.release(block) };
                    }
                    leave_set();
                    // Release: pairs with the Acquire in `take_word`. As is said there, loom cannot see it.
                    word.store(UNLISTED, Release);
                }
            });
    }
}
