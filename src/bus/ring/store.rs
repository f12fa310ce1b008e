//! The life of a block: free, in use, garbage, and free again. Nothing here takes a lock.
//!
//! When a block's last [reference](super::references) goes, it is pushed on the stack of
//! [garbage](super::garbage), if its events have a destructor. When its last weak reference goes, it is
//! free. While a poster has yet to stamp a slot in it, it is marked as unfinished, which counts as one.

use std::ptr::NonNull;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::block::{Block, Dropping, Geometry, Header, UNUSED};
use super::garbage::{Collector, drop_events};
use super::references::WeakRef;
use super::slabs::Slabs;
use super::stack::Stack;
use crate::bus::callback::BusId;
use crate::bus::log;
use crate::bus::sync::{AtomicU32, Padded};

/// Up to this many blocks, a walk over all of them is cheap.
const SMALL_STORE: u64 = 256;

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
        let revisit = || self.is_time_to_revisit() && self.revisit_unfinished(None);
        let block = match pop().or_else(|| revisit().then(pop)?) {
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

    /// Whether to look for finished blocks before making a new one. That is a walk over all blocks, so
    /// a large store does it only each time that it has grown by an eighth or so.
    fn is_time_to_revisit(&self) -> bool {
        let count = self.slabs.count();
        count <= SMALL_STORE || count % (count.next_power_of_two() / 16) == 0
    }

    /// # Safety
    /// The caller has just given up the last reference to this block of this store.
    pub(super) unsafe fn retire(&self, pointer: NonNull<Header>) {
        // SAFETY: the caller now owns the weak reference that the references had together.
        let weak = unsafe { WeakRef::from_raw(self, pointer) };
        let block = weak.block();
        if block.first() == UNUSED {
            drop(weak);
        } else if self.geometry().destructor.is_some() {
            // SAFETY: a block in use is on no stack. The stack keeps the weak reference, and so the header.
            unsafe { self.spare.garbage.push(weak.into_raw().as_ref()) };
        } else if block.stamped_from(0) < self.geometry().len {
            self.mark_unfinished(&weak);
        }
    }

    /// # Safety
    /// The caller has just given up the last weak reference to this block of this store.
    pub(super) unsafe fn free(&self, header: &Header) {
        // Release: hands the destructors' effects to the Acquire in `release_block`.
        header.first.store(UNUSED, Release);
        // SAFETY: the garbage stack would have a weak reference, so the block is on no stack.
        unsafe { self.spare.free.push(header) };
    }

    /// Keeps a block from being freed until `revisit_unfinished` finds it finished.
    pub(super) fn mark_unfinished(&self, weak: &WeakRef<'_>) {
        let for_the_flag = weak.clone();
        // Relaxed: the count is only a hint.
        self.spare.unfinished.fetch_add(1, Relaxed);
        // Release: pairs with the Acquire in `revisit_unfinished`, so the reference is counted before it is
        // given up. loom cannot see that, because it applies read-modify-writes in the order it runs them.
        if weak.block().header().unfinished.swap(true, Release) {
            self.spare.unfinished.fetch_sub(1, Relaxed);
        } else {
            for_the_flag.into_raw();
        }
    }

    /// Looks at the unfinished blocks again, and returns whether there were any. With a `collector`, it
    /// drops the events that have come late.
    pub(super) fn revisit_unfinished(&self, collector: Option<Collector<'_>>) -> bool {
        // Relaxed: the count and the first look at each flag are only hints.
        let any = self.spare.unfinished.load(Relaxed) > 0;
        let all = self.slabs.all().take_while(|_| any);
        for (block, header) in all.filter(|(_, header)| header.unfinished.load(Relaxed)) {
            // SAFETY: the block is from this store.
            let weak = unsafe { self.try_weak_reference(block) };
            let Some(garbage) = weak.as_ref().and_then(WeakRef::as_garbage) else {
                continue;
            };
            if let Some(collector) = collector {
                garbage.collect_skipped(self.geometry().len, collector);
            }
            // Acquire: pairs with the Release in `mark_unfinished`. As is said there, loom cannot see it.
            if garbage.is_finished() && header.unfinished.swap(false, Acquire) {
                self.spare.unfinished.fetch_sub(1, Relaxed);
                // SAFETY: the swap has given this thread the flag's weak reference.
                unsafe { self.release_weak(block) };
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
            let garbage = weak.as_ref().and_then(WeakRef::as_garbage);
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
                drop_events(
                    block,
                    0..block.stamped_from(0),
                    Dropping::Exclusive,
                    &on_panic,
                );
            }
        }
    }
}
