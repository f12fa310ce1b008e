//! Claiming slots and publishing events in them.

use std::mem::needs_drop;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed};

use super::open::Chores;
use super::tail::{CLOSED, OVERSHOOT_LIMIT, SLEEPER, Tail, UNHEARD};
use super::{Ring, Run, Seat};
use crate::bus::sync::{SPINS, spin_loop};

/// Of the posts that see a rival get in just ahead of them, one in this many makes way.
const MAKE_WAY_EVERY: usize = 4;
/// The first and the last of the doubling pauses, in spin hints, for which a poster makes way.
const RIVAL_SPINS: (usize, usize) = (32, 512);
/// A rival that takes longer than this over a post is not held up by the tail.
const SPINS_PER_STREAMED_POST: usize = 8;
/// A batch fills slots this many times faster than single posts, so it fetches lines further ahead.
const BATCH_SPEED: usize = 4;

/// Why no slot was claimed. Nothing needs undoing.
pub(crate) enum Refusal {
    Stopped,
    /// The ring is full of events that wait for the start.
    NotStarted,
    /// This lossless listener has no room.
    Full(Arc<Seat>),
}

/// Slots that are this poster's to stamp. Readers wait for them, so no users' code may run, and
/// nothing may wait, until the claim is published.
#[must_use]
pub(crate) struct Claim<'a, E> {
    pub(super) ring: &'a Ring<E>,
    /// The tail as the claim found it.
    pub(super) tail: Tail,
    pub(super) len: usize,
    pub(super) chores: Chores,
}

impl<E> Ring<E> {
    /// Posts one event. If there is no slot for it, `retry` may wait and claim one.
    #[inline(always)]
    pub(crate) fn post<'a, R>(
        &'a self,
        event: E,
        retry: impl FnOnce(Refusal) -> Result<Claim<'a, E>, R>,
    ) -> Result<(), (E, R)> {
        let (shelf, slots) = self.store.likely_shelf();
        let seen = SPINS.then(|| self.peek());
        let tail = self.advance(1);
        let offset = tail.plain_offset(shelf);
        let Some(slots) = slots.filter(|_| offset < self.store.block_len) else {
            // In a tuple it is a copy, so the event itself can stay in registers on the other path.
            return self.post_slowly((tail, event), retry);
        };
        let slot = tail.block().first() + offset;
        // SAFETY: the tail names a block on this shelf, and the offset is in it. `advance` gave that
        // offset to this thread alone, and the ring was open.
        unsafe { slots.publish(slot, event, tail.lap()) };
        slots.prefetch_for_write(slot + self.prefetch_distance, 1);
        if seen.is_some_and(|seen| seen != tail) && offset.is_multiple_of(MAKE_WAY_EVERY) {
            self.make_way();
        }
        Ok(())
    }

    #[cold]
    #[inline(never)]
    fn post_slowly<'a, R>(
        &'a self,
        (tail, event): (Tail, E),
        retry: impl FnOnce(Refusal) -> Result<Claim<'a, E>, R>,
    ) -> Result<(), (E, R)> {
        match self.settle(tail, 1).or_else(retry) {
            Ok(claim) => {
                claim.publish(event);
                Ok(())
            }
            Err(reason) => Err((event, reason)),
        }
    }

    /// Whether another thread posts without pause for the length of `spins` spin hints.
    fn is_streaming_for(&self, spins: usize) -> bool {
        let before = self.peek();
        if before.offset() >= self.store.block_len {
            return false;
        }
        (0..spins).for_each(|_| spin_loop());
        let after = self.peek();
        after.block() != before.block()
            || after.offset() >= before.offset() + spins / SPINS_PER_STREAMED_POST
    }

    pub(crate) fn has_a_streaming_poster(&self) -> bool {
        self.is_streaming_for(RIVAL_SPINS.0)
    }

    /// Two cores that take turns at the tail spend all their time moving lines. This poster's event is
    /// out already, so it lets a rival have a run, for as long as the rival makes full use of it.
    #[cold]
    #[inline(never)]
    fn make_way(&self) {
        let mut spins = RIVAL_SPINS.0;
        while spins <= RIVAL_SPINS.1 && self.is_streaming_for(spins) {
            spins *= 2;
        }
    }

    /// Claims at least one slot and at most `wanted`, without waiting for room. See `OVERSHOOT_LIMIT`
    /// before asking for more than 64.
    #[inline]
    pub(crate) fn claim(&self, wanted: usize) -> Result<Claim<'_, E>, Refusal> {
        let wanted = wanted.clamp(1, self.store.block_len);
        self.settle(self.advance(wanted), wanted)
    }

    #[inline]
    fn advance(&self, slots: usize) -> Tail {
        // Acquire: pairs with the Release in `swap_tail`, so the block's last events are gone before
        // this poster writes over them. With the Release in `detach`, it passes `attention` on.
        Tail(self.tail.fetch_add(slots as u64, Acquire))
    }

    /// Turns what `advance` found into a claim, opening the next block if it takes that.
    #[inline(never)]
    fn settle(&self, mut tail: Tail, wanted: usize) -> Result<Claim<'_, E>, Refusal> {
        loop {
            let room = self.store.block_len.saturating_sub(tail.offset());
            if room > 0 && !tail.has(CLOSED) {
                return Ok(Claim {
                    ring: self,
                    tail,
                    len: room.min(wanted),
                    chores: Chores::default(),
                });
            }
            if tail.offset() > OVERSHOOT_LIMIT {
                self.pull_back_offset();
            }
            if tail.has(CLOSED) {
                return Err(Refusal::Stopped);
            }
            if let Some(claim) = self.open_next(wanted)? {
                return Ok(claim);
            }
            tail = self.advance(wanted);
        }
    }

    #[cold]
    fn pull_back_offset(&self) {
        let end = self.store.block_len;
        // Relaxed: every offset from the block's end on means the same.
        let _ = self.tail.fetch_update(Relaxed, Relaxed, |word| {
            (Tail(word).offset() > end).then(|| Tail(word).with_offset(end).0)
        });
    }

    #[cold]
    fn wake_readers(&self) {
        // Acquire: pairs with the Release in `Reader::announce_sleep`, so the signal finds everyone
        // who set the flag. Of several posters that saw it, the one that clears it signals.
        // loom cannot see this pair, for the reason given there.
        if Tail(self.tail.fetch_and(!SLEEPER, Acquire)).has(SLEEPER) {
            self.data.signal();
        }
    }
}

impl<E> Claim<'_, E> {
    #[inline]
    fn slots(&self) -> Range<usize> {
        self.tail
            .block()
            .slots(self.tail.offset()..self.tail.offset() + self.len)
    }

    /// Publishes a claim of one slot.
    #[inline]
    pub(crate) fn publish(self, event: E) {
        self.publish_all(std::iter::once(event));
    }

    /// Publishes the first events of `run`, which has at least as many as were claimed. Says how many.
    #[inline]
    pub(crate) fn publish_from<const N: usize>(self, run: &mut Run<E, N>) -> usize {
        let len = self.len;
        self.publish_all(run.take(len));
        len
    }

    /// `events` is no iterator of users'.
    #[inline]
    fn publish_all(self, mut events: impl ExactSizeIterator<Item = E>) {
        assert!(events.len() == self.len, "a claim is published whole");
        let (ring, claimed, lap) = (self.ring, self.slots(), self.tail.lap());
        let slots = ring.store.slots(self.tail.block());
        if needs_drop::<E>() && self.tail.has(UNHEARD) {
            slots.leave_vacant(claimed, lap);
            self.finish();
            return ring.run_destructors(|| events.by_ref().for_each(drop));
        }
        // SAFETY: the claim owns these slots and is used up here, and there is an event for each.
        unsafe { slots.publish_all(claimed.clone(), events, lap) };
        let ahead = (ring.prefetch_distance * BATCH_SPEED.min(self.len))
            .clamp(self.len, ring.store.block_len);
        slots.prefetch_for_write(claimed.start + ahead, self.len);
        self.finish();
    }

    #[inline]
    fn finish(self) {
        if self.tail.has(SLEEPER) {
            self.ring.wake_readers();
        }
        self.ring.do_chores(self.chores);
    }
}

#[cfg(all(test, not(flintbus_loom)))]
mod tests;
