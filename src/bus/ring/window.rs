//! Moving the window of blocks along: installing new ones, and choosing which to [evict](super::eviction).
//!
//! Posts do this on their slow path, about once for each block. Every step is one that any other
//! poster can do instead, so none of them waits for another.

use std::ptr::NonNull;
use std::sync::atomic::Ordering::{Acquire, Relaxed};

use super::Core;
use super::block::Header;
use super::cache_trial::CacheTrial;
use super::cursors::Set;
use super::garbage::{Collector, Garbage};
use super::slot::PREFETCH_BYTES;
use super::sys::{CACHE_LINE, flush_from_caches, prefetch};
use super::table::NotInstalled;
use crate::bus::callback::Inside;

/// A post takes at most this many blocks out of the table early, because listeners are past them.
const BLOCKS_FOR_ONE_POST: u64 = 2;

impl Core {
    /// Returns the block with this number, as [`Table::install`](super::table::Table::install) does.
    /// The error is never `Occupied`.
    ///
    /// # Safety
    /// The block is at most a window ahead of the position, since a table's length of blocks before
    /// it is all that stays.
    pub(super) unsafe fn install(&self, number: u64) -> Result<NonNull<Header>, NotInstalled> {
        loop {
            match self.table.install(number) {
                // SAFETY: the table is two windows long, so the position is past the old block.
                Err(NotInstalled::Occupied(old)) => unsafe {
                    self.evict_before(old + 1);
                    // The thread that set out to remove it may be suspended.
                    self.finish_eviction(old, |_| ());
                },
                outcome => return outcome,
            }
        }
    }

    /// Prepares for the posts from `position` on, and lets them take the fast path up to `room_end`.
    ///
    /// # Safety
    /// The tail has reached `position`.
    #[inline(never)]
    pub(super) unsafe fn advance_window(&self, position: u64, room_end: u64) {
        let (geometry, stalled) = (&self.geometry, self.stalled_eviction());
        let had_garbage = stalled.is_some() || self.table.store.has_garbage();
        let outside = geometry.number_of(position.saturating_sub(self.depth + self.history));
        // Acquire: as in `known_floor`.
        let passed = geometry.number_of(self.rear.passed.load(Acquire));
        let soon = self.front.oldest_block.load(Relaxed) + BLOCKS_FOR_ONE_POST;
        // SAFETY: neither `position` nor `passed` is ahead of the tail.
        unsafe { self.evict_before(outside.max(passed.min(soon))) };
        // Relaxed: a nap that is not cut short ends by itself.
        let mut wake_at = self.rear.wake_nappers_at.load(Relaxed);
        if position >= wake_at {
            wake_at = u64::MAX;
            self.rear.wake_nappers_at.store(u64::MAX, Relaxed);
            self.cursors.wake(Set::Napping);
        }
        // A block can be longer than the depth, so its end would come too late for a napping listener.
        let end = room_end.min(wake_at).min(self.watch_for_loss(position));
        // While earlier garbage is left the fast path stays closed. Every post then helps to drop it,
        // so payloads cannot pile up behind slow destructors.
        if !had_garbage {
            // SAFETY: the caller's promise.
            unsafe { self.raise_limit(position, end) };
        }
        // A destructor that posts runs no more destructors, or it could recurse without bound.
        if (had_garbage || self.table.store.has_garbage()) && !Inside::destructor_of(self.id()) {
            // SAFETY: `stalled_eviction` has found it.
            unsafe { self.collect_garbage_in_post(stalled) };
        }
    }

    /// Lets posts take the fast path up to `end`, or to the end of the block at `position`.
    ///
    /// # Safety
    /// The tail has reached `position`.
    unsafe fn raise_limit(&self, position: u64, end: u64) {
        let number = self.geometry.number_of(position);
        // With a budget every post is weighed, on the slow path.
        // SAFETY: the caller's promise.
        if self.budget.is_none() && unsafe { self.install(number) }.is_ok() {
            let limit = self.geometry.end_of_block(position).min(end);
            // SAFETY: the position has reached this block, and it has been installed.
            unsafe { self.front.tail.set_limit(limit) };
            if !self.is_compact && !self.table.looks_installed(number + 1) {
                // SAFETY: it is one block ahead of the position, and a window is at least one.
                if let Ok(next) = unsafe { self.install(number + 1) } {
                    self.prefetch_block(next);
                }
            }
        }
    }

    /// Starts fetching the lines that a block's first posts will write.
    fn prefetch_block(&self, block: NonNull<Header>) {
        let events = self.geometry.event::<u8>(block.as_ptr(), 0);
        for offset in (0..PREFETCH_BYTES.min(self.geometry.layout.size())).step_by(CACHE_LINE) {
            prefetch::<true>(events.wrapping_add(offset));
        }
    }

    /// Flushes the block after the one at `position` from the caches, if that has proved to be faster.
    pub(super) fn consider_cache_flush(&self, position: u64) {
        let (number, bytes) = (
            self.geometry.number_of(position),
            self.geometry.event_bytes(),
        );
        let is_faster = |trial: &CacheTrial| trial.should_flush(number, bytes as u64);
        if self
            .cache_trial
            .as_ref()
            .is_some_and(|trial| is_faster(trial))
        {
            if let Some(next) = self.table.get_weak(number + 1) {
                let events = self.geometry.event::<u8>(next.block().pointer.as_ptr(), 0);
                // SAFETY: these are the block's events, but for the first, which have been fetched already.
                unsafe {
                    flush_from_caches(
                        events.wrapping_add(PREFETCH_BYTES),
                        bytes.saturating_sub(PREFETCH_BYTES),
                    )
                };
            }
        }
    }

    /// # Safety
    /// The position is past the `stalled` block.
    unsafe fn collect_garbage_in_post(&self, stalled: Option<u64>) {
        let _inside = Inside::destructors(self.id());
        let collector = Collector {
            deadline: None,
            on_panic: &|panic| self.warnings.destructor_panicked(panic),
        };
        if let Some(number) = stalled {
            let empty = |garbage: Garbage<'_>| _ = garbage.collect(usize::MAX, collector);
            // SAFETY: the caller's promise.
            unsafe { self.finish_eviction(number, empty) };
        }
        let limit = match self.budget {
            // One heavy event can push all the others out.
            Some(_) => self.depth + self.history,
            None => self.geometry.first_of(BLOCKS_FOR_ONE_POST + 1),
        };
        self.table.store.collect(limit as usize, collector);
    }

    /// Has the reporter look for lost events if a dropping listener may have lost one. Returns the
    /// position up to which there is no need to ask again.
    fn watch_for_loss(&self, position: u64) -> u64 {
        // Relaxed: this only decides when a warning is looked for.
        let watched = self.rear.watched.load(Relaxed);
        let is_lost = position.saturating_sub(self.depth).max(self.oldest_event()) > watched;
        if is_lost && self.rear.watched.swap(u64::MAX, Relaxed) != u64::MAX {
            self.warnings.raise();
            return u64::MAX;
        }
        watched.saturating_add(self.depth)
    }
}
