//! The life of a block: free, in use, garbage, and free again. Nothing here takes a lock.
//!
//! A block in use has a count of references. Giving up the last one runs no destructor. If the block
//! still holds events, it goes on the garbage stack, where any number of threads empty it together, a
//! few slots at a time. If a poster has yet to stamp a slot in it, it is set aside as unfinished.

use std::ops::{Deref, Range};
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use super::block::{Block, Geometry, Header, UNUSED};
use super::slabs::Slabs;
use super::stack::{Stack, Top};
use crate::bus::callback::{BusId, Inside, contain};
use crate::bus::log;
use crate::bus::sync::{AtomicU32, Padded};

/// A thread takes this share of a garbage block at a time. So this many threads, each suspended in a
/// destructor, keep no more than one block's events alive.
const SHARES_OF_A_BLOCK: usize = 64;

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

/// Where the message of a destructor's panic goes.
pub(super) type OnPanic<'a> = &'a dyn Fn(String);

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

    /// Takes a block for the events from `first` on. `None` means that memory has run out.
    pub(super) fn take(&self, first: u64) -> Option<BlockRef<'_>> {
        let pop = || self.spare.free.pop(&self.slabs);
        let block = match pop().or_else(|| self.retire_finished().then(pop)?) {
            Some(block) => {
                // SAFETY: it has just come off the free stack.
                unsafe { Header::reset(block, self.geometry()) };
                block
            }
            None => self.slabs.create()?,
        };
        let taken = BlockRef { store: self, block };
        // Release: pairs with the Acquire in `Table::holds` and in `release_block`. They learn from it
        // that the block's last use is over.
        taken.block().header().first.store(first, Release);
        // Release: hands the cleared block to the Acquire in `try_reference`.
        taken.block().header().references.store(1, Release);
        Some(taken)
    }

    /// Takes a reference to a block if it is in use, whatever that use is.
    ///
    /// # Safety
    /// The block is from this store.
    #[inline]
    pub(super) unsafe fn try_reference(&self, block: NonNull<Header>) -> Option<BlockRef<'_>> {
        // SAFETY: a header lives as long as its store.
        let references = unsafe { &block.as_ref().references };
        // Acquire: takes the cleared block from the Release in `take`. With no reference left, takes the
        // news of the eviction from the Release in `release`, so that a reader finds its gap.
        let counted =
            references.fetch_update(Acquire, Acquire, |count| (count > 0).then(|| count + 1));
        counted.ok().map(|_| BlockRef { store: self, block })
    }

    /// # Safety
    /// The caller owns `count` references to this block of this store, and gives them up.
    #[inline]
    pub(super) unsafe fn release(&self, block: NonNull<Header>, count: u32) {
        // SAFETY: a header lives as long as its store.
        let references = unsafe { &block.as_ref().references };
        // Release, and Acquire for the last one: every read of the events comes before their drop.
        if references.fetch_sub(count, AcqRel) == count {
            // SAFETY: the last reference is gone, so the block is this thread's alone.
            unsafe { self.retire(block) };
        }
    }

    /// # Safety
    /// The block has no reference, is on no stack, and is the caller's alone.
    unsafe fn retire(&self, pointer: NonNull<Header>) {
        // SAFETY: only this thread could free the block.
        let block = unsafe { Block::new(pointer, self.geometry()) };
        let (header, len) = (block.header(), self.geometry().len);
        let was_used = block.first() != UNUSED;
        if was_used && block.stamped_from(0) < len {
            // Relaxed: the count is only a hint.
            self.spare.unfinished.fetch_add(1, Relaxed);
            // Release: hands the block to the Acquire in `retire_finished`.
            header.unfinished.store(true, Release);
        } else if was_used && self.geometry().destructor.is_some() {
            // The garbage stack has a share too, so that the block is not freed while it is on it.
            // Release: hands the block to the Acquire in `share_garbage`.
            header.collecting.store(len as u32 + 1, Release);
            // Release: hands the block to the Acquire in `collect_slots`.
            header.uncollected.store(0, Release);
            // SAFETY: the caller's promise.
            unsafe { self.spare.garbage.push(header) };
        } else {
            // SAFETY: the caller's promise, and there is nothing in the block to drop.
            unsafe { self.free(header) };
        }
    }

    /// # Safety
    /// The block is empty, is on no stack, and is the caller's alone.
    unsafe fn free(&self, header: &Header) {
        // Release: hands the destructors' effects to the Acquire in `release_block`.
        header.first.store(UNUSED, Release);
        // SAFETY: the caller's promise.
        unsafe { self.spare.free.push(header) };
    }

    /// Looks at the unfinished blocks again, and returns whether there were any.
    pub(super) fn retire_finished(&self) -> bool {
        // Relaxed: the count and the first look at each flag are only hints.
        let any = self.spare.unfinished.load(Relaxed) > 0;
        for (block, header) in self.slabs.all().take_while(|_| any) {
            // Acquire: takes the block from the Release in `retire`.
            if header.unfinished.load(Relaxed) && header.unfinished.swap(false, Acquire) {
                self.spare.unfinished.fetch_sub(1, Relaxed);
                // SAFETY: the swap gave the block to this thread alone.
                unsafe { self.retire(block) };
            }
        }
        any
    }

    #[inline]
    pub(super) fn has_garbage(&self) -> bool {
        !self.spare.garbage.is_empty()
    }

    /// Empties garbage blocks, until none is left or about `limit` slots are done.
    pub(super) fn collect(&self, mut limit: usize, on_panic: OnPanic<'_>) {
        let (len, _inside) = (self.geometry().len, Inside::destructors(self.id()));
        while let Some(top) = self.spare.garbage.peek(&self.slabs).filter(|_| limit > 0) {
            // SAFETY: the block is from this store.
            match unsafe {
                self.collect_slots(top.block, len.div_ceil(SHARES_OF_A_BLOCK), len, on_panic)
            } {
                0 => self.take_off_garbage_stack(top),
                done => limit = limit.saturating_sub(done),
            }
        }
    }

    fn take_off_garbage_stack(&self, top: Top<'_>) {
        if self.spare.garbage.remove(top) {
            // SAFETY: the stack's share passed to the thread that took the block off.
            unsafe { self.end_shares(top.header, 1) };
        }
    }

    /// If the block is garbage, empties up to `most` of its next slots before `end`. Returns how many.
    ///
    /// # Safety
    /// The block is from this store.
    pub(super) unsafe fn collect_slots(
        &self,
        pointer: NonNull<Header>,
        most: usize,
        end: usize,
        on_panic: OnPanic<'_>,
    ) -> usize {
        // SAFETY: a header lives as long as its store.
        let header = unsafe { pointer.as_ref() };
        let end = end.min(self.geometry().len);
        let take =
            |next: u32| ((next as usize) < end).then(|| (next as usize + most).min(end) as u32);
        // Acquire: takes the block from the Release in `retire`.
        let Ok(start) = header.uncollected.fetch_update(Acquire, Relaxed, take) else {
            return 0;
        };
        let slots = start as usize..(start as usize + most).min(end);
        // SAFETY: each of these slots is a share that keeps the block. Garbage is stamped throughout
        // and has no reader, and the update gave the slots to this thread alone.
        unsafe {
            let block = Block::new(pointer, self.geometry());
            block.prefetch_owned(slots.end..slots.end + slots.len());
            drop_events(block, slots.clone(), true, on_panic);
            self.end_shares(header, slots.len() as u32);
        }
        slots.len()
    }

    /// If the block is garbage, keeps it from being freed while `look` runs.
    ///
    /// # Safety
    /// The block is from this store.
    pub(super) unsafe fn share_garbage<T>(
        &self,
        pointer: NonNull<Header>,
        look: impl FnOnce(Block<'_>) -> T,
    ) -> Option<T> {
        // SAFETY: a header lives as long as its store.
        let header = unsafe { pointer.as_ref() };
        let add = |shares| (shares > 0).then(|| shares + 1);
        // Acquire: takes the block from the Release in `retire`.
        header.collecting.fetch_update(Acquire, Relaxed, add).ok()?;
        // SAFETY: the share keeps the block until it is ended.
        unsafe {
            let seen = look(Block::new(pointer, self.geometry()));
            self.end_shares(header, 1);
            Some(seen)
        }
    }

    /// # Safety
    /// The caller owns `count` shares in this garbage block, and gives them up.
    unsafe fn end_shares(&self, header: &Header, count: u32) {
        // Release, and Acquire for the last one: every drop comes before the block's next use.
        if header.collecting.fetch_sub(count, AcqRel) == count {
            // SAFETY: every slot is empty, and the block is off the garbage stack.
            unsafe { self.free(header) };
        }
    }
}

/// Drops the events in `slots` in order. A destructor's panic does not stop the others.
///
/// # Safety
/// As for a [`Destructor`](super::block::Destructor).
pub(super) unsafe fn drop_events(
    block: Block<'_>,
    mut slots: Range<usize>,
    exclusive: bool,
    on_panic: OnPanic<'_>,
) {
    let Some(destructor) = block.geometry.destructor else {
        return;
    };
    // SAFETY: the caller's promise. After a panic, `slots` is past the slot that panicked.
    while let Err(panic) = contain(|| unsafe { destructor(block, &mut slots, exclusive) }) {
        on_panic(panic);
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

/// A counted reference to a block in use.
pub(super) struct BlockRef<'a> {
    store: &'a Store,
    block: NonNull<Header>,
}

impl BlockRef<'_> {
    #[inline]
    pub(super) fn block(&self) -> Block<'_> {
        // SAFETY: this reference keeps the block in use.
        unsafe { Block::new(self.block, self.store.geometry()) }
    }

    /// Leaves the reference to the caller, who gives it up with [`Store::release`].
    #[inline]
    pub(super) fn into_raw(self) -> NonNull<Header> {
        std::mem::ManuallyDrop::new(self).block
    }
}

impl Clone for BlockRef<'_> {
    fn clone(&self) -> Self {
        // Relaxed: as with an `Arc`, the existing reference keeps the block.
        self.block().header().references.fetch_add(1, Relaxed);
        Self { ..*self }
    }
}

impl Drop for BlockRef<'_> {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: this is one reference to a block of that store.
        unsafe { self.store.release(self.block, 1) };
    }
}

/// A place for a reference to a block that borrows nothing. It may be empty.
pub(super) struct OwnedBlockRef {
    store: Arc<Store>,
    block: Option<NonNull<Header>>,
}

// SAFETY: the pointer leads to atomics, and to events of a type that is `Send` and `Sync`.
unsafe impl Send for OwnedBlockRef {}
// SAFETY: as above.
unsafe impl Sync for OwnedBlockRef {}

impl OwnedBlockRef {
    pub(super) fn new(store: &Arc<Store>, reference: Option<BlockRef<'_>>) -> Self {
        let mut owned = Self {
            store: Arc::clone(store),
            block: None,
        };
        owned.set(reference);
        owned
    }

    #[inline]
    pub(super) fn set(&mut self, reference: Option<BlockRef<'_>>) {
        let is_ours = |reference: &BlockRef<'_>| std::ptr::eq(reference.store, self.store.deref());
        assert!(
            reference.as_ref().is_none_or(is_ours),
            "the block is another bus's"
        );
        if let Some(old) = std::mem::replace(&mut self.block, reference.map(BlockRef::into_raw)) {
            // SAFETY: this was one reference to a block of that store.
            unsafe { self.store.release(old, 1) };
        }
    }

    #[inline]
    pub(super) fn block(&self) -> Option<Block<'_>> {
        // SAFETY: this reference keeps the block in use.
        self.block
            .map(|block| unsafe { Block::new(block, self.store.geometry()) })
    }

    /// Another reference to the same block.
    pub(super) fn share(&self) -> Option<BlockRef<'_>> {
        let (store, block) = (&*self.store, self.block?);
        Some(BlockRef::clone(&std::mem::ManuallyDrop::new(BlockRef {
            store,
            block,
        })))
    }
}

impl Drop for OwnedBlockRef {
    #[inline]
    fn drop(&mut self) {
        self.set(None);
    }
}
