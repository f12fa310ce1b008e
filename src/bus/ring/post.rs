//! Claiming slots and publishing events in them.

use std::mem::needs_drop;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed};

use super::open::Chores;
use super::slot::Slot;
use super::tail::{CLOSED, OVERSHOOT_LIMIT, SLEEPER, Tail, UNHEARD};
use super::{Ring, Run, Seat};
use crate::bus::sync::{SPINS, spin_loop};

/// How far ahead of a post its lines are fetched, in bytes.
const PREFETCH_DISTANCE: usize = 1536;
/// The most of one slot that is fetched ahead; the processor streams the rest of a larger one.
const PREFETCH_LIMIT: usize = 512;
/// One post in this many looks for a rival.
const RIVAL_CHECK_EVERY: usize = 16;
/// How many spin hints a poster leaves the tail to a rival for.
const RIVAL_SPINS: u32 = 128;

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
    #[inline]
    pub(crate) fn post<'a, R>(
        &'a self,
        event: E,
        retry: impl FnOnce(Refusal) -> Result<Claim<'a, E>, R>,
    ) -> Result<(), (E, R)> {
        let tail = self.advance(1);
        let offset = tail.plain_offset();
        if offset < self.store.block_len {
            // SAFETY: the tail names one of this store's blocks, and the offset is in it.
            let slot = unsafe { self.store.slot(tail.block(), offset) };
            // SAFETY: `advance` gave this offset to this thread alone, and the ring was open.
            unsafe { slot.publish(event, tail.lap()) };
            if size_of::<Slot<E>>() <= PREFETCH_LIMIT {
                Slot::prefetch_for_write(
                    std::ptr::from_ref(slot).wrapping_byte_add(PREFETCH_DISTANCE),
                    1,
                );
            }
            if SPINS && offset.is_multiple_of(RIVAL_CHECK_EVERY) && self.peek().0 != tail.0 + 1 {
                make_way();
            }
            return Ok(());
        }
        // The event stays out of the cold calls, so that the hot path can keep it in registers.
        match self.settle(tail, 1).or_else(retry) {
            Ok(claim) => {
                claim.publish(event);
                Ok(())
            }
            Err(reason) => Err((event, reason)),
        }
    }

    /// Claims at least one slot and at most `wanted`, without waiting for room.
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
        if Tail(self.tail.fetch_and(!SLEEPER, Acquire)).has(SLEEPER) {
            self.data.signal();
        }
    }
}

/// Two cores that take turns at the tail spend all their time moving its line. This poster's event
/// is out already, so it lets the other have a run.
#[cold]
fn make_way() {
    for _ in 0..RIVAL_SPINS {
        spin_loop();
    }
}

impl<'a, E> Claim<'a, E> {
    #[inline]
    fn slots(&self) -> &'a [Slot<E>] {
        &self.ring.store.slots(self.tail.block())[self.tail.offset()..][..self.len]
    }

    /// Publishes a claim of one slot.
    #[inline]
    pub(crate) fn publish(self, event: E) {
        assert!(self.len == 1, "a claim is published whole");
        if needs_drop::<E>() && self.tail.has(UNHEARD) {
            return self.discard(std::iter::once(event));
        }
        // SAFETY: the claim owns this slot, and is used up here.
        unsafe { self.slots()[0].publish(event, self.tail.lap()) };
        self.finish();
    }

    /// Publishes the first events of `run`, which has at least as many as were claimed.
    #[inline]
    pub(crate) fn publish_from<const N: usize>(self, run: &mut Run<E, N>) -> usize {
        let (slots, lap) = (self.slots(), self.tail.lap());
        let events = run.take(slots.len());
        if needs_drop::<E>() && self.tail.has(UNHEARD) {
            self.discard(events);
            return slots.len();
        }
        for (slot, event) in slots.iter().zip(events) {
            // SAFETY: the claim owns these slots, and is used up here.
            unsafe { slot.publish(event, lap) };
            if size_of::<Slot<E>>() <= PREFETCH_LIMIT {
                Slot::prefetch_for_write(
                    std::ptr::from_ref(slot).wrapping_byte_add(PREFETCH_DISTANCE),
                    1,
                );
            }
        }
        self.finish();
        slots.len()
    }

    /// Accepts events that nobody listens to, and drops them at once.
    #[cold]
    fn discard(self, mut events: impl Iterator<Item = E>) {
        let ring = self.ring;
        for slot in self.slots() {
            slot.leave_vacant(self.tail.lap());
        }
        self.finish();
        ring.run_destructors(|| events.by_ref().for_each(drop));
    }

    fn finish(self) {
        if self.tail.has(SLEEPER) {
            self.ring.wake_readers();
        }
        self.ring.do_chores(self.chores);
    }
}

#[cfg(all(test, not(flintbus_loom)))]
mod tests;
