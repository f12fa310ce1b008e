//! How a `DropOldest` reader learns that posts have lapped it, and gets going again.
//!
//! After a gap it stands at the oldest event, which is the next to be lost. While posts go on it would
//! find nothing but gaps there. So a listener reserves that event, and if it is lapped again right
//! after it, a whole run. A receiver may pin nothing between two calls, and skips further ahead instead.
//! It does so too while posts outrun it flat out, since its looks at the position would slow them.

use std::sync::atomic::Ordering::Relaxed;

use super::{Next, Reader};
use crate::bus::ring::slot::PREFETCH_BYTES;
use crate::bus::ring::sys::prefetch;
use crate::bus::sync::{IS_MODEL, spin_loop};

/// After this many gaps with no event between them, a receiver's next one is made longer.
const GAPS_BEFORE_HEADROOM: u32 = 2;
/// It is longer by this many times the events that were lost since the one before.
const HEADROOM: u64 = 16;
/// A receiver that keeps being lapped waits this long to see whether posts are outrunning it right now.
const SPINS_FOR_A_POST: u32 = if IS_MODEL { 0 } else { 16 };

impl<E> Reader<E> {
    /// Caches the block between two receives, and remembers how many more of its events are ready.
    #[inline(never)]
    pub(super) fn unpin_until_resumed(&mut self) {
        self.resumable = std::mem::replace(&mut self.ready, self.next);
        self.block_end = self.next;
        let number = self.ring.geometry.number_of(self.next);
        // SAFETY: the consumer has no other reader, and the block is from its ring.
        unsafe { self.cached_pin.put(&self.consumer.cursor, &mut self.block) };
        // An eviction cannot revoke the reference while the events are being read.
        if !self.cached_pin.is(self.ring.table.peek(number)) {
            self.unpin_block();
        }
    }

    /// Makes those events ready again, unless they are lost. Returns how many can be read without a look.
    #[inline(always)]
    pub(crate) fn resume(&mut self) -> usize {
        let end = std::mem::take(&mut self.resumable);
        if self.cursor().has_control() {
            return 0;
        } else if self.next < end
            && self.next >= self.table_from
            && (!self.may_be_lapped() || self.first_kept() <= self.next)
            // SAFETY: the consumer has no other reader, and the block is from its ring.
            && unsafe { self.cached_pin.take(self.cursor.as_ref(), &mut self.block) }
        {
            // Taking the reference stalls the processor, so it would not look ahead by itself.
            let event = self.origin.wrapping_add(self.next as usize);
            prefetch::<false>(event.cast::<u8>().wrapping_add(PREFETCH_BYTES));
            (self.ready, self.block_end) = (end, self.ring.geometry.end_of_block(self.next));
        }
        self.ready()
    }

    /// Where the gap ends, if the next event has been lost.
    #[inline]
    pub(super) fn lapped_until(&self) -> Option<u64> {
        let is_in_danger = self.loses_oldest
            && self.next >= self.table_from
            // Relaxed: only this reader writes it.
            && self.next >= self.consumer.reserved_until.load(Relaxed)
            && (self.next < self.block_end || self.may_be_lapped());
        is_in_danger
            .then(|| self.first_kept())
            .filter(|&kept| self.next < kept)
    }

    /// Reading the position takes its cache line from the posters, so a receiver must not do that for
    /// every event. Posts cannot be too far ahead before their block is installed.
    #[inline]
    fn may_be_lapped(&self) -> bool {
        let too_far = self
            .ring
            .geometry
            .number_of(self.next + self.consumer.depth);
        !self.ring.table.looks_awaited(too_far)
    }

    /// The event to go on from. It is later than the next one if that has been lost.
    pub(super) fn first_kept(&self) -> u64 {
        let position = self.ring.position();
        let oldest = self.ring.oldest_kept(&self.consumer, position);
        let (lost, kept) = (
            oldest.saturating_sub(self.next),
            position.saturating_sub(oldest),
        );
        let (last_gap_end, gaps) = self.gaps_in_a_row;
        let was_lapped_lately = gaps > 0 && self.next < last_gap_end + self.consumer.depth;
        // Headroom is of use only while posts go on.
        if lost == 0
            || kept == 0
            || !self.pins_briefly
            || !was_lapped_lately
            || self.end != u64::MAX
        {
            return oldest;
        }
        let is_starving = last_gap_end == self.next && gaps >= GAPS_BEFORE_HEADROOM;
        let newer = |_| {
            spin_loop();
            Some(self.ring.position()).filter(|&now| now > position)
        };
        match (0..SPINS_FOR_A_POST).find_map(newer) {
            Some(now) if is_starving => now - 1,
            Some(now) => now - kept.div_ceil(2),
            None if is_starving && lost < kept => oldest + (HEADROOM * lost).min(kept - 1),
            None => oldest,
        }
    }

    /// Call this before moving past a gap.
    pub(super) fn note_gap(&mut self, count: u64) {
        let (end, gaps) = self.gaps_in_a_row;
        let earlier = if end == self.next { gaps } else { 0 };
        self.gaps_in_a_row = (self.next + count, earlier.saturating_add(1));
    }

    /// Whether it has got no further than the events that it reserved at its last gap.
    pub(super) fn is_outrun(&self) -> bool {
        // Relaxed: only this reader writes it.
        self.next > 0 && self.next == self.consumer.reserved_until.load(Relaxed)
    }

    /// Pins up to `most` events after a gap, so that they cannot be lost while the listener is told of it.
    pub(super) fn reserve_next_events(&mut self, most: usize) {
        let may_pin = self.loses_oldest && !self.pins_briefly && !self.is_abandoned;
        if may_pin && self.next < self.end && matches!(self.pin_and_scan(), Next::Events(_)) {
            // The later ones can still be lost. The next look checks for a detach before these are read.
            self.ready = self.next + self.ready().min(most) as u64;
            // Relaxed: for other threads it is a statistic.
            self.consumer.reserved_until.store(self.ready, Relaxed);
        }
    }
}
