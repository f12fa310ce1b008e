//! The tail word: the one atomic that every post increments.
//!
//! ```text
//!  63      33   32    30       29        28      27      0
//! [  block   ][ lap ][ closed ][ unheard ][ sleeper ][ offset ]
//! ```
//!
//! The flags lie just above the offset, so one comparison says "open, with room, nobody to wake".

use super::store::BlockId;

/// A reader is asleep, or about to be: whoever claims a slot wakes it.
pub(super) const SLEEPER: u64 = 1 << 28;
/// There are no listeners: whoever claims a slot drops the event instead of storing it.
pub(super) const UNHEARD: u64 = 1 << 29;
/// The bus has stopped: no claim counts, and the offset means nothing any more.
pub(super) const CLOSED: u64 = 1 << 30;

const OFFSET: u64 = SLEEPER - 1;
const FLAGS: u64 = SLEEPER | UNHEARD | CLOSED;
const LAP_SHIFT: u32 = 32;
const BLOCK_SHIFT: u32 = 33;

/// Failed claims push the offset past the block's end. One that finds it beyond this pulls it back,
/// so that it cannot reach the flags.
pub(super) const OVERSHOOT_LIMIT: usize = 1 << 16;

#[derive(Clone, Copy)]
pub(super) struct Tail(pub(super) u64);

impl Tail {
    pub(super) fn at_start_of(block: BlockId, lap: u8) -> Self {
        Self(u64::from(block.0) << BLOCK_SHIFT | u64::from(lap) << LAP_SHIFT)
    }

    pub(super) fn with_flags_of(self, other: Self) -> Self {
        Self(self.0 | other.0 & FLAGS)
    }

    pub(super) fn with_offset(self, offset: usize) -> Self {
        Self(self.0 & !OFFSET | offset as u64)
    }

    #[inline]
    pub(super) fn block(self) -> BlockId {
        BlockId((self.0 >> BLOCK_SHIFT) as u32)
    }

    /// The stamp that marks a slot as written in this use of the block.
    #[inline]
    pub(super) fn lap(self) -> u8 {
        (self.0 >> LAP_SHIFT) as u8 & 1
    }

    #[inline]
    pub(super) fn offset(self) -> usize {
        (self.0 & OFFSET) as usize
    }

    /// The offset if no flag is set, and something larger than any block otherwise.
    #[inline]
    pub(super) fn plain_offset(self) -> usize {
        self.0 as u32 as usize
    }

    #[inline]
    pub(super) fn has(self, flag: u64) -> bool {
        self.0 & flag != 0
    }
}
