//! The life of a block: free, in use, garbage, and free again. Nothing here takes a lock.
//!
//! When a block's last [reference](super::references) goes, it is pushed on the stack of
//! [garbage](super::garbage), if its events have a destructor. When its last weak reference goes, it is
//! free. But if a poster has yet to stamp a slot in it, it is set aside as unfinished.

use std::ptr::NonNull;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::block::{Block, Geometry, Header, UNUSED};
use super::garbage::{Collector, drop_events};
use super::slabs::Slabs;
use super::stack::Stack;
use crate::bus::callback::BusId;
use crate::bus::log;
use crate::bus::sync::{AtomicU32, Padded};

pub(super) struct Store {
    pub(super) slabs: Slabs,
    spare: Padded<Spare>,
}

/// The blocks that are not in use.
struct Spare {
    free: Stack,
    garbage: Stack,
    /// How many blocks are unfinished.
    unfinished: AtomicU32,
}

impl Store {
    pub(super) fn new(slabs: Slabs) -> Self {
        let spare = Spare {
            free: Stack::new(),
            garbage: Stack::new(),
            unfinished: AtomicU32::new(0),
        };
        Self {
            slabs,
            spare: Padded::new(spare),
        }
    }

    #[inline(always)]
    pub(super) fn geometry(&self) -> &Geometry {
        &self.slabs.geometry
    }

    pub(super) fn id(&self) -> BusId {
        BusId(std::ptr::from_ref(self).addr())
    }

    /// Takes a block for the events from `first` on, with the table's reference. `None` means that
    /// memory has run out.
    pub(super) fn take(&self, first: u64) -> Option<NonNull<Header>> {
        let pop = || self.spare.free.pop(&self.slabs);
        let block = match pop().or_else(|| self.recycle_unfinished().then(pop)?) {
            Some(block) => {
                // SAFETY: it has just come off the free stack.
                unsafe { Header::reset(block, self.geometry()) };
                block
            }
            None => self.slabs.create()?,
        };
        // SAFETY: a header lives as long as its store.
        let header = unsafe { block.as_ref() };
        // Release: pairs with the Acquire in `Table::holds` and in `release_block`. They learn from it
        // that the block's last use is over.
        header.first.store(first, Release);
        header.begin_counting();
        Some(block)
    }

    /// # Safety
    /// The caller has just given up the last reference to this block of this store.
    pub(super) unsafe fn retire(&self, pointer: NonNull<Header>) {
        // SAFETY: the caller now owns the weak reference that the references had together. It goes to
        // the garbage stack, or is given up. A block in use is on no stack.
        unsafe {
            let block = Block::new(pointer, self.geometry());
            match self.geometry().destructor.is_some() && block.first() != UNUSED {
                true => self.spare.garbage.push(block.header()),
                false => self.release_weak(pointer),
            }
        }
    }

    /// # Safety
    /// The caller has just given up the last weak reference to this block of this store.
    pub(super) unsafe fn end_use(&self, pointer: NonNull<Header>) {
        // SAFETY: the caller's promise.
        let is_unfinished = !unsafe { self.recycle(pointer) };
        // Each unfinished block is left with a late poster's event. A look at the others whenever one is
        // added keeps those from piling up.
        if is_unfinished && self.geometry().destructor.is_some() {
            self.recycle_unfinished();
        }
    }

    /// Frees a block, or makes it garbage again if late posters have left events in it. Returns false
    /// if it has been set aside instead.
    ///
    /// # Safety
    /// The block has no reference of either kind, is on no stack, and is the caller's alone.
    unsafe fn recycle(&self, pointer: NonNull<Header>) -> bool {
        // SAFETY: only this thread could free the block.
        let block = unsafe { Block::new(pointer, self.geometry()) };
        let header = block.header();
        // This comes first, so that an event that is stamped between the two looks is not missed.
        let is_stamped = block.first() == UNUSED || block.stamped_from(0) == self.geometry().len;
        let is_alive = |slot| !block.is_empty(slot);
        // Relaxed: the block is this thread's alone.
        if header.has_skipped.load(Relaxed) && block.stamped_runs().flatten().any(is_alive) {
            header.uncollected.store(0, Relaxed);
            // Release: hands the block to the Acquire in `try_weak_reference`.
            header.weak_references.store(1, Release);
            // SAFETY: the caller's promise.
            unsafe { self.spare.garbage.push(header) };
        } else if is_stamped {
            // Release: hands the destructors' effects to the Acquire in `release_block`.
            header.first.store(UNUSED, Release);
            // SAFETY: the caller's promise, and there is nothing in the block to drop.
            unsafe { self.spare.free.push(header) };
        } else {
            // Relaxed: the count is only a hint.
            self.spare.unfinished.fetch_add(1, Relaxed);
            // Release: hands the block to the Acquire in `recycle_unfinished`.
            header.unfinished.store(true, Release);
            return false;
        }
        true
    }

    /// Looks at the unfinished blocks again, and returns whether there were any.
    pub(super) fn recycle_unfinished(&self) -> bool {
        // Relaxed: the count and the first look at each flag are only hints.
        let any = self.spare.unfinished.load(Relaxed) > 0;
        for (block, header) in self.slabs.all().take_while(|_| any) {
            // Acquire: takes the block from the Release in `recycle`.
            if header.unfinished.load(Relaxed) && header.unfinished.swap(false, Acquire) {
                self.spare.unfinished.fetch_sub(1, Relaxed);
                // SAFETY: the swap gave the block to this thread alone.
                unsafe { self.recycle(block) };
            }
        }
        any
    }

    #[inline]
    pub(super) fn has_garbage(&self) -> bool {
        !self.spare.garbage.is_empty()
    }

    /// Empties garbage blocks, until none is left or about `limit` slots are done.
    pub(super) fn collect(&self, mut limit: usize, collector: Collector<'_>) {
        while let Some(top) = self.spare.garbage.peek(&self.slabs).filter(|_| limit > 0) {
            // SAFETY: the block is from this store.
            let weak = unsafe { self.try_weak_reference(top.block) };
            let garbage = weak.as_ref().and_then(|weak| weak.as_garbage());
            limit = limit.saturating_sub(garbage.map_or(0, |all| all.collect(limit, collector)));
            // If the stack is unchanged, the block was this garbage, and all its slots have been taken.
            if limit > 0 && self.spare.garbage.remove(top) {
                // SAFETY: the stack's weak reference passed to the thread that took the block off.
                unsafe { self.release_weak(top.block) };
            }
        }
    }
}

impl Drop for Store {
    fn drop(&mut self) {
        if self.geometry().destructor.is_none() {
            return;
        }
        for (pointer, _) in self.slabs.all() {
            // SAFETY: no other thread can reach the store, so nothing frees, reads or drops anything.
            unsafe {
                let block = Block::new(pointer, self.geometry());
                let on_panic = |panic: String| log::destructors_panicked(1, &panic);
                drop_events(block, 0..block.stamped_from(0), true, &on_panic);
            }
        }
    }
}
