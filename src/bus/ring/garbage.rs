//! Dropping the events of a block that has no references left.
//!
//! Any number of threads empty such a block together, a few slots at a time. So a thread that is slow or
//! suspended in a destructor keeps only its own few events alive.

use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Relaxed};

use super::block::{Block, UNUSED};
use super::references::WeakRef;
use crate::bus::callback::contain;

/// A thread takes this share of a block at a time.
const SHARES_OF_A_BLOCK: usize = 64;
/// That is at most this many slots. It always takes this many if destructors are known to be quick.
const LARGEST_SHARE: usize = 16;

/// Where the message of a destructor's panic goes.
pub(super) type OnPanic<'a> = &'a dyn Fn(String);

/// How to empty garbage.
#[derive(Clone, Copy)]
pub(super) struct Collector<'a> {
    pub(super) has_quick_destructors: bool,
    pub(super) on_panic: OnPanic<'a>,
}

/// A block whose events nobody can read any more.
pub(super) struct Garbage<'a> {
    block: Block<'a>,
    /// The slots before this one have been seen stamped.
    stamped: usize,
}

impl WeakRef<'_> {
    pub(super) fn as_garbage(&self) -> Option<Garbage<'_>> {
        let block = self.block();
        // Acquire: takes every read of the events from the Release in `Store::release`.
        let is_garbage = block.header().references.load(Acquire) == 0 && block.first() != UNUSED;
        is_garbage.then(|| Garbage {
            block,
            stamped: block.stamped_from(0),
        })
    }
}

impl Garbage<'_> {
    /// Empties slots until about `limit` are done. Returns how many, which is fewer only if all the
    /// others have been taken.
    pub(super) fn collect(&self, limit: usize, collector: Collector<'_>) -> usize {
        let len = self.block.geometry.len;
        let share = match collector.has_quick_destructors {
            true => LARGEST_SHARE,
            false => len.div_ceil(SHARES_OF_A_BLOCK).min(LARGEST_SHARE),
        };
        let mut done = 0;
        while done < limit {
            match self.collect_slots(share, len, collector.on_panic) {
                0 => break,
                count => done += count,
            }
        }
        done
    }

    /// Empties up to `most` of the next slots before `end`, and returns how many.
    #[inline]
    pub(super) fn collect_slots(&self, most: usize, end: usize, on_panic: OnPanic<'_>) -> usize {
        let (block, header) = (self.block, self.block.header());
        let end = end.min(block.geometry.len);
        let take =
            |next: u32| ((next as usize) < end).then(|| (next as usize + most).min(end) as u32);
        // Relaxed: this only decides which thread drops the events.
        let Ok(start) = header.uncollected.fetch_update(Relaxed, Relaxed, take) else {
            return 0;
        };
        let slots = start as usize..(start as usize + most).min(end);
        // SAFETY: garbage has no reader, and the update gave the slots to this thread alone. Each call
        // below is for slots that have been seen stamped.
        let empty = |slots| unsafe { drop_events(block, slots, true, on_panic) };
        if slots.end <= self.stamped {
            block.prefetch_owned(slots.end..slots.end + slots.len());
            empty(slots.clone());
        } else {
            // Relaxed: giving up the weak reference publishes it.
            header.has_skipped.store(true, Relaxed);
            let runs = block.stamped_runs().take_while(|run| run.start < slots.end);
            runs.for_each(|run| empty(run.start.max(slots.start)..run.end.min(slots.end)));
        }
        slots.len()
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
