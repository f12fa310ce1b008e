//! Writing events into claimed slots.

use std::ptr::null_mut;
use std::sync::atomic::Ordering::Release;

use super::block::{Geometry, Header};
use super::sys::{CACHE_LINE, prefetch};
use crate::bus::sync::{AtomicU8, IS_MODEL};

/// Far enough ahead for a cache line to cross the machine before a post needs it.
pub(super) const PREFETCH_BYTES: usize = 2048;
/// The most of one event that is fetched ahead. The processor streams the rest of a larger one.
const PREFETCH_LIMIT: usize = 512;
/// The longest run that one stamp can stand for.
const MAX_RUN: usize = u8::MAX as usize;

/// Where a slot's event and stamp lie. A poster works this out before it claims the slot, because its
/// next claim has to wait until these stores are done.
pub(super) struct Slot<E> {
    event: *mut E,
    stamp: *mut AtomicU8,
    /// Only loom needs these.
    block: *mut Header,
    index: usize,
}

impl<E> Clone for Slot<E> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<E> Copy for Slot<E> {}

impl<E> Slot<E> {
    pub(super) const NOWHERE: Self = Self {
        event: null_mut(),
        stamp: null_mut(),
        block: null_mut(),
        index: 0,
    };

    #[inline(always)]
    pub(super) fn at(geometry: &Geometry, block: *mut Header, index: usize) -> Self {
        Self {
            event: geometry.event(block, index),
            stamp: Geometry::stamp(block, index),
            block,
            index,
        }
    }

    #[inline(always)]
    pub(super) fn cast<F>(self) -> Slot<F> {
        Slot {
            event: self.event.cast(),
            stamp: self.stamp,
            block: self.block,
            index: self.index,
        }
    }

    /// The slot `count` places further on in the same block.
    #[inline(always)]
    pub(super) fn add(self, count: usize) -> Self {
        Self {
            event: self.event.wrapping_add(count),
            stamp: self.stamp.wrapping_add(count),
            block: self.block,
            index: self.index.wrapping_add(count),
        }
    }

    /// Writes and stamps one event. The block may be reused as soon as that is done.
    ///
    /// # Safety
    /// The ring holds `E`s, and the caller has claimed this slot and not stamped it.
    #[inline(always)]
    pub(super) unsafe fn publish(self, event: E) {
        // SAFETY: a claimed slot is its poster's alone until it is stamped.
        unsafe {
            self.note_write(1);
            self.event.write(event);
            // Release: hands the event to the Acquire in `Block::scan`.
            (*self.stamp).store(1, Release);
        }
        self.prefetch_ahead(1, PREFETCH_BYTES);
    }

    /// Moves a run of events in and stamps it. The block may be reused as soon as that is done.
    ///
    /// # Safety
    /// The ring holds `E`s, and the caller has claimed `count` slots from this one on and not stamped
    /// them. `events` points to that many, and the caller gives them up.
    #[inline(always)]
    pub(super) unsafe fn publish_run(self, events: *const E, count: usize) {
        // SAFETY: the caller's promise.
        unsafe {
            self.note_write(count);
            self.event.copy_from_nonoverlapping(events, count);
            self.stamp_run(count);
        }
        // Runs are written much faster than single events are, so they look further ahead.
        self.prefetch_ahead(count, 2 * PREFETCH_BYTES);
    }

    /// # Safety
    /// The caller has claimed and filled `count` slots from this one on.
    #[inline(always)]
    pub(super) unsafe fn stamp_run(self, count: usize) {
        for start in (0..count).step_by(MAX_RUN) {
            // SAFETY: the slot is in the block, which cannot be reused before this stamp is written.
            let stamp = unsafe { &*self.stamp.add(start) };
            // Release: hands the events to the Acquire in `Block::scan`.
            stamp.store((count - start).min(MAX_RUN) as u8, Release);
        }
    }

    /// # Safety
    /// The block is in use.
    #[inline(always)]
    unsafe fn note_write(self, count: usize) {
        if IS_MODEL {
            // SAFETY: the caller's promise.
            let header = unsafe { &*self.block };
            header.accesses.write(self.index..self.index + count);
        }
    }

    /// Fetches as many slots as were just written, some way ahead of them. A compare-and-swap waits
    /// for earlier stores, so without this each post would sit out its own cache miss.
    #[inline(always)]
    fn prefetch_ahead(self, count: usize, distance: usize) {
        if size_of::<E>() <= PREFETCH_LIMIT {
            let ahead = self.event.cast::<u8>().wrapping_add(distance);
            for line in 0..(count * size_of::<E>()).div_ceil(CACHE_LINE) {
                prefetch::<true>(ahead.wrapping_add(line * CACHE_LINE));
            }
        }
        prefetch::<true>(self.stamp.cast::<u8>().wrapping_add(count + CACHE_LINE));
    }
}
