//! Counting the references to a block. Nothing here takes a lock or runs a destructor.
//!
//! As with an `Arc`, there are two counts. A reference keeps the block's events alive: the table has one,
//! and so does each listener that is reading the block. A weak reference only keeps the block from being
//! reused. Posts take weak ones where they can, so that a suspended poster keeps few events alive.

use std::ops::Deref;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use super::block::{Block, Header};
use super::store::Store;

/// The table's reference. It is a flag above the count, so that any number of threads can give it up.
const IN_TABLE: u32 = 1 << 31;

impl Header {
    /// Gives a block that has just been taken the table's reference.
    pub(super) fn begin_counting(&self) {
        // Release: hands the cleared block to the Acquire in `try_reference`.
        self.references.store(IN_TABLE, Release);
        // All the references together have one weak reference.
        // Release: hands the cleared block to the Acquire in `try_weak_reference`.
        self.weak_references.store(1, Release);
    }
}

impl Store {
    /// Takes a reference to a block if it is in use, whatever that use is.
    ///
    /// # Safety
    /// The block is from this store.
    #[inline]
    pub(super) unsafe fn try_reference(&self, block: NonNull<Header>) -> Option<BlockRef<'_>> {
        // SAFETY: a header lives as long as its store.
        let references = unsafe { &block.as_ref().references };
        // Acquire: takes the cleared block from the Release in `begin_counting`. With no reference left,
        // takes the news of the eviction from `release_for_table`, so that a reader finds its gap.
        let counted = references.fetch_update(Acquire, Acquire, add_unless_zero);
        counted.ok().map(|_| BlockRef { store: self, block })
    }

    /// Takes a weak reference to a block if it is in use or garbage, whatever that use is.
    ///
    /// # Safety
    /// The block is from this store.
    pub(super) unsafe fn try_weak_reference(&self, block: NonNull<Header>) -> Option<WeakRef<'_>> {
        // SAFETY: a header lives as long as its store.
        let weak = unsafe { &block.as_ref().weak_references };
        // Acquire: takes the block from the Release in `begin_counting`.
        let counted = weak.fetch_update(Acquire, Relaxed, add_unless_zero);
        counted.ok().map(|_| WeakRef { store: self, block })
    }

    /// # Safety
    /// The caller owns a reference to this block of this store, and gives it up.
    #[inline]
    pub(super) unsafe fn release(&self, block: NonNull<Header>) {
        // SAFETY: a header lives as long as its store.
        let references = unsafe { &block.as_ref().references };
        // Release, and Acquire for the last one: every read of the events comes before their drop.
        if references.fetch_sub(1, AcqRel) == 1 {
            // SAFETY: this thread has given up the last reference.
            unsafe { self.retire(block) };
        }
    }

    /// Gives up the table's reference. Returns false if that had been done.
    ///
    /// # Safety
    /// The block is from this store, and cannot be reused before this call. No post claims a slot in it
    /// any more.
    pub(super) unsafe fn release_for_table(&self, block: NonNull<Header>) -> bool {
        // SAFETY: a header lives as long as its store.
        let references = unsafe { &block.as_ref().references };
        // Release and Acquire: as in `release`.
        let before = references.fetch_and(!IN_TABLE, AcqRel);
        if before == IN_TABLE {
            // SAFETY: this thread has given up the last reference.
            unsafe { self.retire(block) };
        }
        before & IN_TABLE != 0
    }

    /// # Safety
    /// The caller owns a weak reference to this block of this store, and gives it up.
    pub(super) unsafe fn release_weak(&self, block: NonNull<Header>) {
        // SAFETY: a header lives as long as its store.
        let weak = unsafe { &block.as_ref().weak_references };
        // Release, and Acquire for the last one: every drop comes before the block's next use.
        if weak.fetch_sub(1, AcqRel) == 1 {
            // SAFETY: nothing refers to the block any more, so it is this thread's alone.
            unsafe { self.free(block.as_ref()) };
        }
    }
}

fn add_unless_zero(count: u32) -> Option<u32> {
    (count > 0).then(|| count + 1)
}

/// A weak reference, which keeps a block from being reused.
pub(super) struct WeakRef<'a> {
    store: &'a Store,
    block: NonNull<Header>,
}

impl<'a> WeakRef<'a> {
    /// # Safety
    /// The caller owns a weak reference to this block of this store, and hands it over.
    pub(super) unsafe fn from_raw(store: &'a Store, block: NonNull<Header>) -> Self {
        Self { store, block }
    }

    /// Leaves the reference to the caller, who gives it up with [`Store::release_weak`].
    pub(super) fn into_raw(self) -> NonNull<Header> {
        std::mem::ManuallyDrop::new(self).block
    }

    pub(super) fn store(&self) -> &'a Store {
        self.store
    }

    /// Whether anybody seems to have a reference to the block.
    pub(super) fn looks_shared(&self) -> bool {
        // Relaxed: this is only a hint.
        self.block().header().references.load(Relaxed) > 0
    }

    pub(super) fn block(&self) -> Block<'_> {
        // SAFETY: this reference keeps the block from being freed.
        unsafe { Block::new(self.block, self.store.geometry()) }
    }
}

impl Clone for WeakRef<'_> {
    fn clone(&self) -> Self {
        // Relaxed: the existing reference keeps the block.
        self.block().header().weak_references.fetch_add(1, Relaxed);
        Self { ..*self }
    }
}

impl Drop for WeakRef<'_> {
    fn drop(&mut self) {
        // SAFETY: this is one weak reference to a block of that store.
        unsafe { self.store.release_weak(self.block) };
    }
}

/// A reference to a block, which keeps its events alive.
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
        unsafe { self.store.release(self.block) };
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
        // SAFETY: it is a reference to a block of this store.
        unsafe { self.set_raw(reference.map(BlockRef::into_raw)) };
    }

    /// # Safety
    /// The caller owns a reference to this block of the same store, and hands it over.
    #[inline(always)]
    pub(super) unsafe fn set_raw(&mut self, block: Option<NonNull<Header>>) {
        if let Some(old) = std::mem::replace(&mut self.block, block) {
            // SAFETY: this was one reference to a block of that store.
            unsafe { self.store.release(old) };
        }
    }

    /// Leaves the reference to the caller.
    #[inline(always)]
    pub(super) fn take_raw(&mut self) -> Option<NonNull<Header>> {
        self.block.take()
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
