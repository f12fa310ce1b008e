//! Where blocks live: shelves that are added when stuck listeners pin blocks, and never move.

use std::collections::TryReserveError;
use std::sync::OnceLock;

use crossbeam_utils::CachePadded;

use super::slot::Slot;
use crate::bus::sync::{ArrayQueue, AtomicU8, AtomicU32, AtomicU64};

const SHELF_BITS: u32 = 5;
const SHELVES: usize = 1 << SHELF_BITS;

/// A block's shelf (the low bits) and its place there.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct BlockId(pub(super) u32);

impl BlockId {
    fn new(shelf: usize, index: usize) -> Self {
        Self((index << SHELF_BITS | shelf) as u32)
    }

    #[inline]
    fn shelf(self) -> usize {
        self.0 as usize % SHELVES
    }

    #[inline]
    fn index(self) -> usize {
        self.0 as usize >> SHELF_BITS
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
    slots: Box<[Slot<E>]>,
    blocks: Box<[CachePadded<Block>]>,
    free: Box<ArrayQueue<BlockId>>,
}

pub(super) struct Store<E> {
    pub(super) block_len: usize,
    shelves: [OnceLock<Shelf<E>>; SHELVES],
}

impl<E> Store<E> {
    pub(super) fn new(block_len: usize, blocks: usize) -> Result<Self, TryReserveError> {
        let store = Self {
            block_len,
            shelves: [const { OnceLock::new() }; SHELVES],
        };
        let mut slots = Vec::new();
        slots.try_reserve_exact(blocks * block_len)?;
        store.add_shelf(0, blocks, slots);
        Ok(store)
    }

    fn add_shelf(&self, number: usize, blocks: usize, mut slots: Vec<Slot<E>>) {
        slots.resize_with(blocks * self.block_len, Slot::new);
        let free = Box::new(ArrayQueue::new(blocks));
        for index in 0..blocks {
            let _ = free.push(BlockId::new(number, index));
        }
        let blocks = (0..blocks).map(|_| CachePadded::default()).collect();
        self.shelves[number].get_or_init(|| Shelf {
            slots: slots.into(),
            blocks,
            free,
        });
    }

    fn shelves(&self) -> impl Iterator<Item = &Shelf<E>> {
        self.shelves.iter().map_while(OnceLock::get)
    }

    #[inline]
    fn shelf(&self, block: BlockId) -> &Shelf<E> {
        self.shelves[block.shelf()]
            .get()
            .expect("a block's id comes from its shelf")
    }

    #[inline]
    pub(super) fn block(&self, block: BlockId) -> &Block {
        &self.shelf(block).blocks[block.index()]
    }

    #[inline]
    pub(super) fn slots(&self, block: BlockId) -> &[Slot<E>] {
        &self.shelf(block).slots[block.index() * self.block_len..][..self.block_len]
    }

    /// `&self.slots(block)[offset]` without the checks, for the posting path. The pointer is good for
    /// the whole shelf.
    ///
    /// # Safety
    /// `block` came from this store, and `offset` is less than `block_len`.
    #[inline]
    pub(super) unsafe fn slot(&self, block: BlockId, offset: usize) -> &Slot<E> {
        // SAFETY: an id exists only once its shelf does, and is in that shelf's bounds.
        unsafe {
            let shelf = self.shelves[block.shelf()].get().unwrap_unchecked();
            shelf
                .slots
                .get_unchecked(block.index() * self.block_len + offset)
        }
    }

    pub(super) fn all_blocks(&self) -> impl Iterator<Item = BlockId> {
        let ids = |(number, shelf): (usize, &Shelf<E>)| {
            (0..shelf.blocks.len()).map(move |i| BlockId::new(number, i))
        };
        self.shelves().enumerate().flat_map(ids)
    }

    /// A block that nobody holds. If there is none, the store doubles. Call it in the turn.
    pub(super) fn take_free(&self) -> BlockId {
        loop {
            if let Some(block) = self.shelves().find_map(|shelf| shelf.free.pop()) {
                return block;
            }
            self.add_shelf(
                self.shelves().count(),
                self.all_blocks().count(),
                Vec::new(),
            );
        }
    }

    pub(super) fn put_free(&self, block: BlockId) {
        // A shelf's queue has room for all its blocks.
        let _ = self.shelf(block).free.push(block);
    }
}
