//! Where blocks live: shelves that are added when stuck listeners pin blocks, and never move.

use std::collections::TryReserveError;
use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;

use crossbeam_utils::CachePadded;

use super::slots::Slots;
use super::tail::MAX_SHELF_SLOTS;
use crate::bus::sync::{ArrayQueue, AtomicU8, AtomicU32, AtomicU64};

pub(super) const SHELVES: usize = 32;

#[derive(Clone, Copy, PartialEq)]
pub(crate) struct BlockId {
    shelf: u32,
    first: u32,
}

impl BlockId {
    #[inline]
    pub(super) fn new(shelf: usize, first: usize) -> Self {
        Self {
            shelf: shelf as u32,
            first: first as u32,
        }
    }

    #[inline]
    pub(super) fn shelf(self) -> usize {
        self.shelf as usize
    }

    /// The place of its first slot on its shelf.
    #[inline]
    pub(super) fn first(self) -> usize {
        self.first as usize
    }

    /// The places on its shelf of the slots at these offsets.
    #[inline]
    pub(super) fn slots(self, offsets: Range<usize>) -> Range<usize> {
        self.first() + offsets.start..self.first() + offsets.end
    }
}

/// A block's bookkeeping. All but `holders` and `gone` is written only in the turn, and read there or
/// by a holder, so it is `Relaxed`.
#[derive(Default)]
pub(super) struct Block {
    /// The sequence number of slot 0.
    pub(super) base: AtomicU64,
    pub(super) lap: AtomicU8,
    /// The slots that will be stamped: all of them, unless the bus stops in this block.
    pub(super) len: AtomicU32,
    /// Who keeps the block from being reused; see `reclaim`.
    pub(super) holders: AtomicU64,
    /// The leading slots whose events somebody has undertaken to drop.
    pub(super) swept: AtomicU32,
    /// How many events' destructors have finished.
    pub(super) gone: AtomicU32,
}

struct Shelf<E> {
    slots: Slots<E>,
    blocks: Box<[CachePadded<Block>]>,
    free: Box<ArrayQueue<BlockId>>,
}

pub(super) struct Store<E> {
    /// A power of two.
    pub(super) block_len: usize,
    /// The shelf of the block taken last. A hint, so that a post can find the shelf before its claim.
    latest_shelf: AtomicU8,
    shelves: [OnceLock<Shelf<E>>; SHELVES],
}

impl<E> Store<E> {
    pub(super) fn new(block_len: usize, blocks: usize) -> Result<Self, TryReserveError> {
        let store = Self {
            block_len,
            latest_shelf: AtomicU8::new(0),
            shelves: [const { OnceLock::new() }; SHELVES],
        };
        store.add_shelf(blocks)?;
        Ok(store)
    }

    fn add_shelf(&self, blocks: usize) -> Result<(), TryReserveError> {
        let (number, slots) = (self.shelves().count(), Slots::new(blocks * self.block_len)?);
        let free = Box::new(ArrayQueue::new(blocks));
        for index in 0..blocks {
            let _ = free.push(BlockId::new(number, index * self.block_len));
        }
        let blocks = (0..blocks).map(|_| CachePadded::default()).collect();
        self.shelves[number].get_or_init(|| Shelf {
            slots,
            blocks,
            free,
        });
        Ok(())
    }

    fn shelves(&self) -> impl Iterator<Item = &Shelf<E>> {
        self.shelves.iter().map_while(OnceLock::get)
    }

    #[inline]
    fn shelf(&self, block: BlockId) -> &Shelf<E> {
        self.shelves[block.shelf() % SHELVES]
            .get()
            .expect("a block's id comes from its shelf")
    }

    #[inline]
    pub(super) fn block(&self, block: BlockId) -> &Block {
        &self.shelf(block).blocks[block.first() >> self.block_len.trailing_zeros()]
    }

    /// All the slots on this block's shelf.
    #[inline]
    pub(super) fn slots(&self, block: BlockId) -> &Slots<E> {
        &self.shelf(block).slots
    }

    /// The shelf that the open block is likely to be on, and its slots.
    #[inline]
    pub(super) fn likely_shelf(&self) -> (usize, Option<&Slots<E>>) {
        let number = usize::from(self.latest_shelf.load(Relaxed)) % SHELVES;
        (number, self.shelves[number].get().map(|shelf| &shelf.slots))
    }

    pub(super) fn all_blocks(&self) -> impl Iterator<Item = BlockId> {
        self.shelves().enumerate().flat_map(|(number, shelf)| {
            let block_len = self.block_len;
            (0..shelf.blocks.len()).map(move |index| BlockId::new(number, index * block_len))
        })
    }

    /// A block that nobody holds. If there is none, the store doubles. Call it in the turn.
    pub(super) fn take_free(&self) -> BlockId {
        loop {
            if let Some(block) = self.shelves().find_map(|shelf| shelf.free.pop()) {
                // Every post reads this line, so it is written only when it changes.
                if self.likely_shelf().0 != block.shelf() {
                    self.latest_shelf.store(block.shelf() as u8, Relaxed);
                }
                return block;
            }
            let blocks = self
                .all_blocks()
                .count()
                .min(MAX_SHELF_SLOTS / self.block_len);
            self.add_shelf(blocks)
                .expect("there is memory for the blocks that stuck listeners pin");
        }
    }

    pub(super) fn put_free(&self, block: BlockId) {
        // A shelf's queue has room for all its blocks.
        let _ = self.shelf(block).free.push(block);
    }
}
