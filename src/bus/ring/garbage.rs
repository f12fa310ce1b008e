//! Dropping the events of a block that has no references left.
//!
//! Any number of threads empty such a block together, a few slots at a time. So a thread that is slow or
//! suspended in a destructor keeps only its own few events alive.
//!
//! A poster may have been lapped between its claim and its stamp. Its slots are skipped, and the block is
//! marked as unfinished. Its events are dropped when some thread looks at the unfinished blocks again.

use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::time::Instant;

use super::block::{Block, Dropping, UNUSED};
use super::references::WeakRef;
use crate::bus::callback::contain;
use crate::bus::wait::has_passed;

/// A thread begins with this share of a block, and doubles it for as long as no other thread joins in.
const SHARES_OF_A_BLOCK: usize = 64;
/// It never takes more slots at a time than this.
const LARGEST_SHARE: usize = 16;

/// Where the message of a destructor's panic goes.
pub(super) type OnPanic<'a> = &'a dyn Fn(String);

/// How to empty garbage.
#[derive(Clone, Copy)]
pub(super) struct Collector<'a> {
    pub(super) deadline: Option<Instant>,
    pub(super) on_panic: OnPanic<'a>,
}

/// A block whose events nobody can read any more.
pub(super) struct Garbage<'a> {
    weak: &'a WeakRef<'a>,
    /// The slots before this one have been seen stamped.
    stamped: usize,
}

impl WeakRef<'_> {
    pub(super) fn as_garbage(&self) -> Option<Garbage<'_>> {
        let block = self.block();
        // Acquire: takes every read of the events from the Release in `Store::release`.
        let is_garbage = block.header().references.load(Acquire) == 0 && block.first() != UNUSED;
        is_garbage.then(|| Garbage {
            weak: self,
            stamped: block.stamped_from(0),
        })
    }
}

impl Garbage<'_> {
    /// Empties slots until about `limit` are done. Returns how many, which is fewer only if all the
    /// others have been taken.
    pub(super) fn collect(&self, limit: usize, collector: Collector<'_>) -> usize {
        let (len, mut done, mut has_skipped) = (self.weak.block().geometry.len, 0, false);
        let first_share = len.div_ceil(SHARES_OF_A_BLOCK).min(LARGEST_SHARE);
        let mut share = first_share;
        let mut last_end = 0;
        while let Some(slots) = (done < limit).then(|| self.take(share, len)).flatten() {
            share = match done > 0 && slots.start == last_end {
                true => (2 * share).min(LARGEST_SHARE),
                false => first_share,
            };
            (done, last_end) = (done + slots.len(), slots.end);
            // SAFETY: this thread has just taken the slots.
            has_skipped |= unsafe { self.empty(slots, collector.on_panic) };
        }
        // A look at the unfinished blocks whenever there is a new one keeps late events from piling up.
        if has_skipped {
            self.weak.store().revisit_unfinished(Some(collector));
        }
        done
    }

    /// Drops the events before `end`, and no later one. Returns whether they are all gone.
    pub(super) fn collect_before(&self, end: usize, collector: Collector<'_>) -> bool {
        let next = || (!has_passed(collector.deadline)).then(|| self.take(1, end))?;
        for slots in std::iter::from_fn(next) {
            // SAFETY: this thread has just taken the slots.
            unsafe { self.empty(slots, collector.on_panic) };
        }
        self.collect_skipped(end, collector);
        self.is_empty_before(end)
    }

    /// Drops the events that have been put into skipped slots before `end`.
    pub(super) fn collect_skipped(&self, end: usize, collector: Collector<'_>) {
        let block = self.weak.block();
        let stamped = block.stamped_runs().flatten();
        for slot in stamped.take_while(|&slot| slot < end) {
            if !block.is_empty(slot) && !has_passed(collector.deadline) {
                // SAFETY: the slot is stamped, and garbage has no reader.
                unsafe {
                    drop_events(block, slot..slot + 1, Dropping::Skipped, collector.on_panic)
                };
            }
        }
    }

    fn is_empty_before(&self, end: usize) -> bool {
        (0..end).all(|slot| self.weak.block().is_empty(slot))
    }

    /// Whether every slot has been stamped, and has no event to drop.
    pub(super) fn is_finished(&self) -> bool {
        let geometry = self.weak.block().geometry;
        self.stamped == geometry.len
            && (geometry.destructor.is_none() || self.is_empty_before(geometry.len))
    }

    /// Undertakes to empty up to `most` of the next slots before `end`.
    #[inline]
    fn take(&self, most: usize, end: usize) -> Option<Range<usize>> {
        let from = |start: u32| start as usize..(start as usize + most).min(end);
        let take = |next| ((next as usize) < end).then(|| from(next).end as u32);
        let uncollected = &self.weak.block().header().uncollected;
        // Relaxed: this only decides which thread drops the events.
        uncollected
            .fetch_update(Relaxed, Relaxed, take)
            .ok()
            .map(from)
    }

    /// Returns whether it had to skip any.
    ///
    /// # Safety
    /// `take` has given these slots to this thread.
    #[inline]
    unsafe fn empty(&self, slots: Range<usize>, on_panic: OnPanic<'_>) -> bool {
        let block = self.weak.block();
        // SAFETY: the caller's promise, and garbage has no reader. Each call is for stamped slots.
        let drop_stamped =
            |slots| unsafe { drop_events(block, slots, Dropping::Exclusive, on_panic) };
        if slots.end <= self.stamped {
            block.prefetch_owned(slots.end..slots.end + slots.len());
            drop_stamped(slots);
            return false;
        }
        let mut has_skipped = false;
        // Each run ends at a slot without a stamp, or with the block.
        for run in block.stamped_runs().take_while(|run| run.start < slots.end) {
            drop_stamped(run.start.max(slots.start)..run.end.min(slots.end));
            if slots.contains(&run.end) {
                block.skip(run.end);
                self.weak.store().mark_unfinished(self.weak);
                has_skipped = true;
            }
        }
        has_skipped
    }
}

/// Drops the events in `slots` in order. A destructor's panic does not stop the others.
///
/// # Safety
/// As for a [`Destructor`](super::block::Destructor).
pub(super) unsafe fn drop_events(
    block: Block<'_>,
    mut slots: Range<usize>,
    dropping: Dropping,
    on_panic: OnPanic<'_>,
) {
    let Some(destructor) = block.geometry.destructor else {
        return;
    };
    // SAFETY: the caller's promise. After a panic, `slots` is past the slot that panicked.
    while let Err(panic) = contain(|| unsafe { destructor(block, &mut slots, dropping) }) {
        on_panic(panic);
    }
}
