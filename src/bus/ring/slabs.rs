//! The memory of a ring's blocks. It is allocated in slabs, and kept until the ring is dropped.
//!
//! Blocks have numbers of their own (ids), so that a lock-free stack can hold a block and a count in
//! one word. The first slab is as large as the ring needs. Each later one is twice the one before.

use std::alloc::Layout;
use std::ptr::{NonNull, null_mut};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::block::{Geometry, Header};
use super::sys::Memory;
use crate::bus::sync::{AtomicPtr, AtomicU32};

/// With this many slabs a ring runs out of memory before it runs out of slabs.
const SLABS: usize = 24;

pub(super) struct Slabs {
    pub(super) geometry: Geometry,
    slabs: [AtomicPtr<u8>; SLABS],
    /// How many blocks the first slab holds, and how many the second.
    first_len: u32,
    second_len: u32,
    /// Where the slabs after the first come from.
    growth: Memory,
    /// How many ids have been given out.
    created: AtomicU32,
    /// The start of a list of all blocks, through `Header::older`.
    newest: AtomicPtr<Header>,
}

impl Slabs {
    /// Allocates `blocks` blocks, without touching their memory.
    pub(super) fn new(geometry: Geometry, blocks: usize, growth: Memory) -> Option<Self> {
        let first_len = u32::try_from(blocks).ok()?;
        let slabs = Self {
            geometry,
            slabs: std::array::from_fn(|_| AtomicPtr::new(null_mut())),
            first_len,
            second_len: (first_len / 4).max(2),
            growth,
            created: AtomicU32::new(0),
            newest: AtomicPtr::new(null_mut()),
        };
        slabs.allocate(0)?;
        Some(slabs)
    }

    /// The slab that holds a block, and the block's place in it.
    #[inline]
    fn locate(&self, id: u32) -> (usize, usize) {
        let Some(later) = id.checked_sub(self.first_len) else {
            return (0, id as usize);
        };
        let doublings = (later / self.second_len + 1).ilog2();
        let before = ((1 << doublings) - 1) * self.second_len;
        (1 + doublings as usize, (later - before) as usize)
    }

    fn describe(&self, slab: usize) -> Option<(Layout, Memory)> {
        let (blocks, memory) = match slab {
            0 => (u64::from(self.first_len), Memory::Heap),
            _ => (u64::from(self.second_len) << (slab - 1), self.growth),
        };
        let block = self.geometry.layout;
        let bytes = usize::try_from(blocks).ok()?.checked_mul(block.size())?;
        Some((Layout::from_size_align(bytes, block.align()).ok()?, memory))
    }

    /// Returns a slab, which it allocates if no other thread has.
    fn allocate(&self, slab: usize) -> Option<NonNull<u8>> {
        let entry = self.slabs.get(slab)?;
        // Acquire: takes the slab from the Release below.
        if let Some(existing) = NonNull::new(entry.load(Acquire)) {
            return Some(existing);
        }
        let (layout, memory) = self.describe(slab)?;
        let new = memory.allocate(layout)?;
        // Release: the allocation comes before any thread's use of it. The winner has read only null,
        // and so has nothing to acquire. The loser acquires the winner's slab.
        match entry.compare_exchange(null_mut(), new.as_ptr(), Release, Acquire) {
            Ok(_) => Some(new),
            Err(existing) => {
                // SAFETY: it was allocated just above, and never shared.
                unsafe { memory.free(new, layout) };
                NonNull::new(existing)
            }
        }
    }

    /// Makes sure that `extra` blocks beyond the first slab need no further allocation.
    pub(super) fn reserve(&self, extra: usize) -> Option<()> {
        let last = u32::try_from(extra).ok()?.checked_add(self.first_len - 1)?;
        (1..=self.locate(last).0).try_for_each(|slab| self.allocate(slab).map(drop))
    }

    /// How many blocks have been made.
    pub(super) fn count(&self) -> u64 {
        // Relaxed: callers use it only to bound their work.
        self.created.load(Relaxed).into()
    }

    /// Makes a new block, which is the caller's alone. `None` means that memory has run out.
    pub(super) fn create(&self) -> Option<NonNull<Header>> {
        // Relaxed: this only hands out ids.
        let mut id = self.created.load(Relaxed);
        let block = loop {
            let (slab, place) = self.locate(id);
            let (slab, next) = (self.allocate(slab)?, id.checked_add(1)?);
            match self.created.compare_exchange(id, next, Relaxed, Relaxed) {
                // SAFETY: `locate` gives a place within the slab.
                Ok(_) => break unsafe { slab.add(place * self.geometry.layout.size()) }.cast(),
                Err(newer) => id = newer,
            }
        };
        // SAFETY: the id, and so the memory, was given to this thread alone.
        let header = unsafe {
            Header::create(block, id, &self.geometry);
            block.as_ref()
        };
        // Release: hands the header to the Acquire in `all`.
        let _ = self.newest.fetch_update(Release, Relaxed, |older| {
            header.older.store(older, Relaxed);
            Some(block.as_ptr())
        });
        Some(block)
    }

    /// # Safety
    /// The block with this id was created before, as far as this thread can tell.
    #[inline]
    pub(super) unsafe fn get(&self, id: u32) -> NonNull<Header> {
        let (slab, place) = self.locate(id);
        // Relaxed: the slab was set before the block was created.
        let slab = self.slabs[slab].load(Relaxed);
        // SAFETY: the slab exists, and `locate` gives a place within it.
        unsafe { NonNull::new_unchecked(slab.add(place * self.geometry.layout.size())) }.cast()
    }

    /// Every block, the newest first.
    pub(super) fn all(&self) -> impl Iterator<Item = (NonNull<Header>, &Header)> {
        // SAFETY: the list holds only created blocks, which live as long as `self`.
        let with_header =
            |block| NonNull::<Header>::new(block).map(|block| (block, unsafe { block.as_ref() }));
        // Acquire: takes the headers from the Release in `create`.
        std::iter::successors(
            with_header(self.newest.load(Acquire)),
            move |(_, header)| with_header(header.older.load(Relaxed)),
        )
    }
}

impl Drop for Slabs {
    fn drop(&mut self) {
        if std::mem::needs_drop::<Header>() {
            for block in Vec::from_iter(self.all().map(|(block, _)| block)) {
                // SAFETY: the header was created, and nothing can reach it any more.
                unsafe { block.drop_in_place() };
            }
        }
        for (slab, entry) in self.slabs.iter().enumerate() {
            if let Some((memory, (layout, source))) = NonNull::new(entry.load(Relaxed))
                .and_then(|memory| Some((memory, self.describe(slab)?)))
            {
                // SAFETY: `allocate` got it from there, with this layout.
                unsafe { source.free(memory, layout) };
            }
        }
    }
}
