//! The table that finds a block by its number. Any thread can finish any other's change to it.
//!
//! Block `n` lives in entry `n` modulo the table's length. An entry without a block says which lap
//! round the table it waits for, so a thread that was suspended cannot install a block that is past.

use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::block::{Header, UNUSED};
use super::references::{BlockRef, WeakRef};
use super::store::Store;
use crate::bus::sync::AtomicPtr;

pub(super) struct Table {
    entries: Box<[AtomicPtr<Header>]>,
    mask: usize,
    pub(super) store: Arc<Store>,
}

/// Why a block was not installed.
pub(super) enum NotInstalled {
    /// The block has been and gone.
    Past,
    /// The block with this number is in the way, and has to be removed first.
    Occupied(u64),
    OutOfMemory,
}

/// An odd address is no block's. With 32-bit addresses the lap wraps, which would mislead only a
/// thread that is suspended for exactly a multiple of 2^31 laps.
#[inline]
fn awaiting(lap: u64) -> *mut Header {
    std::ptr::without_provenance_mut((lap as usize) << 1 | 1)
}

#[inline]
fn block_in(entry: *mut Header) -> Option<NonNull<Header>> {
    NonNull::new(entry).filter(|_| entry.addr() & 1 == 0)
}

impl Table {
    /// A table with room for `blocks` blocks in a row.
    pub(super) fn new(store: Store, blocks: usize) -> Option<Self> {
        let (len, mut entries) = (blocks.checked_next_power_of_two()?, Vec::new());
        entries.try_reserve_exact(len).ok()?;
        entries.resize_with(len, || AtomicPtr::new(awaiting(0)));
        Some(Self {
            entries: entries.into(),
            mask: len - 1,
            store: Arc::new(store),
        })
    }

    #[inline(always)]
    fn entry(&self, number: u64) -> &AtomicPtr<Header> {
        // SAFETY: the mask is one less than the length.
        unsafe { self.entries.get_unchecked(number as usize & self.mask) }
    }

    #[inline]
    fn lap_of(&self, number: u64) -> u64 {
        number >> self.entries.len().trailing_zeros()
    }

    /// Whatever a block's entry holds. It is that block only if the caller knows it to be installed.
    #[inline(always)]
    pub(super) fn peek(&self, number: u64) -> *mut Header {
        // Relaxed: what tells the caller that the block is installed also orders this.
        self.entry(number).load(Relaxed)
    }

    #[inline]
    fn load(&self, number: u64) -> *mut Header {
        // Acquire: takes the block from the Release in `install`, or the news that it is past from
        // the Release in `vacate`.
        self.entry(number).load(Acquire)
    }

    /// The `first` of the block that was just seen in an entry, if it is still there. A block can have
    /// the right `first` and yet not be in the table, since threads race to install one.
    #[inline]
    fn holds(&self, number: u64, block: NonNull<Header>) -> Option<u64> {
        // SAFETY: a header lives as long as its store.
        let header = unsafe { block.as_ref() };
        // Acquire: pairs with the Release in `Store::take`. If the block has been reused, the entry is
        // then seen to have changed.
        let first = header.first.load(Acquire);
        (first != UNUSED && self.load(number) == block.as_ptr()).then_some(first)
    }

    /// A reference to a block, if it is in the table.
    #[inline]
    pub(super) fn get(&self, number: u64) -> Option<BlockRef<'_>> {
        let block = block_in(self.load(number))?;
        // SAFETY: the table holds only blocks of its store.
        let reference = unsafe { self.store.try_reference(block) }?;
        self.has_as(number, block).then_some(reference)
    }

    /// A weak reference to a block, if it is in the table.
    pub(super) fn get_weak(&self, number: u64) -> Option<WeakRef<'_>> {
        let block = block_in(self.load(number))?;
        // SAFETY: the table holds only blocks of its store.
        let weak = unsafe { self.store.try_weak_reference(block) }?;
        self.has_as(number, block).then_some(weak)
    }

    pub(super) fn has(&self, number: u64) -> bool {
        block_in(self.load(number)).is_some_and(|block| self.has_as(number, block))
    }

    #[inline]
    fn has_as(&self, number: u64, block: NonNull<Header>) -> bool {
        self.holds(number, block) == Some(self.store.geometry().first_of(number))
    }

    /// Whether the table seems to have a block in this one's entry.
    #[inline]
    pub(super) fn looks_installed(&self, number: u64) -> bool {
        block_in(self.peek(number)).is_some()
    }

    /// Whether a block's entry seems to be waiting for it. Posts have then not got that far.
    #[inline]
    pub(super) fn looks_awaited(&self, number: u64) -> bool {
        self.peek(number) == awaiting(self.lap_of(number))
    }

    /// Puts a block in the table unless it is there, and returns it. The caller gets no reference, so
    /// it may use the block only if it goes on to claim a slot in it.
    pub(super) fn install(&self, number: u64) -> Result<NonNull<Header>, NotInstalled> {
        let first = self.store.geometry().first_of(number);
        loop {
            let seen = self.load(number);
            if let Some(block) = block_in(seen) {
                match self.holds(number, block) {
                    Some(found) if found == first => return Ok(block),
                    Some(found) if found > first => return Err(NotInstalled::Past),
                    // The block can have been reused twice between the two looks at the entry, and
                    // `found` is then from the use in between.
                    Some(_) if self.lap_of(number) > 0 => {
                        return Err(NotInstalled::Occupied(number - self.entries.len() as u64));
                    }
                    _ => continue,
                }
            } else if seen != awaiting(self.lap_of(number)) {
                return Err(NotInstalled::Past);
            }
            let new = self.store.take(first).ok_or(NotInstalled::OutOfMemory)?;
            // Release: hands the cleared block to the Acquire in `load`.
            match self
                .entry(number)
                .compare_exchange(seen, new.as_ptr(), Release, Relaxed)
            {
                Ok(_) => return Ok(new),
                // SAFETY: the block has never been in the table, so no post has claimed a slot in it, and
                // only this thread gives up that reference.
                Err(_) => unsafe {
                    // Relaxed: giving up the reference publishes it.
                    new.as_ref().first.store(UNUSED, Relaxed);
                    self.store.release_for_table(new);
                },
            }
        }
    }

    /// Empties the entry of a block that `get_weak` has returned, unless that has been done. The weak
    /// reference keeps the block from coming round to this entry again meanwhile.
    ///
    /// # Safety
    /// The position is past the block. Posts write to the block at the position without a reference.
    pub(super) unsafe fn vacate(&self, number: u64, weak: &WeakRef<'_>) {
        let (block, next) = (weak.block().pointer, awaiting(self.lap_of(number) + 1));
        // Release: pairs with the Acquire in `load`, and tells a reader why the block has gone.
        let _ = self
            .entry(number)
            .compare_exchange(block.as_ptr(), next, Release, Relaxed);
    }
}
