//! The tail word: the one atomic that every post increments.
//!
//! ```text
//!  63          33   32   31   27     26        25        24      23     0
//! [ first slot  ][ lap ][ shelf ][ closed ][ unheard ][ sleeper ][ offset ]
//! ```
//!
//! The shelf and the flags lie just above the offset, so one comparison says "the expected shelf, open,
//! with room, and nobody to wake". The slot's place is then one shift and one addition away, and that
//! distance sets the rate: the next increment waits for this post's stores.

use super::store::{BlockId, SHELVES};

/// A reader is asleep, or about to be: whoever claims a slot wakes it.
pub(super) const SLEEPER: u64 = 1 << 24;
/// There are no listeners: whoever claims a slot drops the event instead of storing it.
pub(super) const UNHEARD: u64 = 1 << 25;
/// The bus has stopped: no claim counts, and the offset means nothing any more.
pub(super) const CLOSED: u64 = 1 << 26;

const OFFSET: u64 = SLEEPER - 1;
const FLAGS: u64 = SLEEPER | UNHEARD | CLOSED;
const SHELF_SHIFT: u32 = 27;
const LAP_SHIFT: u32 = 32;
const FIRST_SHIFT: u32 = 33;

/// The most slots that the word can tell apart on one shelf.
pub(super) const MAX_SHELF_SLOTS: usize = 1 << (64 - FIRST_SHIFT);
/// Failed claims push the offset past the block's end. One that finds it beyond this pulls it back,
/// so it would take 260,000 threads, each suspended in a batch's claim of 64, to reach the flags.
pub(super) const OVERSHOOT_LIMIT: usize = 1 << 16;

#[derive(Clone, Copy, PartialEq)]
pub(super) struct Tail(pub(super) u64);

impl Tail {
    pub(super) fn at_start_of(block: BlockId, lap: u8) -> Self {
        Self(
            (block.first() as u64) << FIRST_SHIFT
                | u64::from(lap) << LAP_SHIFT
                | (block.shelf() as u64) << SHELF_SHIFT,
        )
    }

    pub(super) fn with_flags_of(self, other: Self) -> Self {
        Self(self.0 | other.0 & FLAGS)
    }

    pub(super) fn with_offset(self, offset: usize) -> Self {
        Self(self.0 & !OFFSET | offset as u64)
    }

    #[inline]
    pub(super) fn block(self) -> BlockId {
        BlockId::new(
            (self.0 >> SHELF_SHIFT) as usize % SHELVES,
            (self.0 >> FIRST_SHIFT) as usize,
        )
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

    /// The offset if the block is on `shelf` and no flag is set; otherwise more than any block's length.
    #[inline]
    pub(super) fn plain_offset(self, shelf: usize) -> usize {
        (self.0 as u32 ^ (shelf as u32) << SHELF_SHIFT) as usize
    }

    #[inline]
    pub(super) fn has(self, flag: u64) -> bool {
        self.0 & flag != 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_expected_shelf_without_a_flag_gives_a_plain_offset() {
        for shelf in 0..SHELVES {
            let block = BlockId::new(shelf, MAX_SHELF_SLOTS - 1);
            let tail = Tail::at_start_of(block, 1).with_offset(5);
            assert!(
                tail.block() == block
                    && (tail.lap(), tail.offset(), tail.plain_offset(shelf)) == (1, 5, 5)
            );
            let on_other_shelves = (0..SHELVES)
                .filter(|&other| other != shelf)
                .map(|other| tail.plain_offset(other));
            let with_flags = [SLEEPER, UNHEARD, CLOSED]
                .map(|flag| tail.with_flags_of(Tail(flag)).plain_offset(shelf));
            assert!(
                on_other_shelves
                    .chain(with_flags)
                    .all(|offset| offset > OFFSET as usize)
            );
        }
    }
}
