//! The ways into a ring, and the fast path of each. Nothing here waits.

use std::marker::PhantomData;

use super::fence;
use super::post::{Events, move_in};
use super::slot::Slot;
use super::tail::{Lease, SOLE};
use super::{Priority, Refusal, Ring};
use crate::bus::sync::thread_number;

#[derive(Clone, Copy, PartialEq)]
enum Role {
    /// It may be in a signal handler, so it leaves its thread's lease alone.
    LockFree,
    /// It posts under its thread's lease, when there is one.
    Ordinary,
    /// It is the sole poster, which has a lease of its own.
    Sole,
}

/// One thread's way into a ring.
pub(crate) struct Poster<'a, E> {
    ring: &'a Ring<E>,
    role: Role,
    /// A lease has one holder, so copies stay on one thread.
    _not_send: PhantomData<*const ()>,
}

impl<E> Clone for Poster<'_, E> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<E> Copy for Poster<'_, E> {}

impl<E> Ring<E> {
    #[inline(always)]
    pub(crate) fn poster(&self) -> Poster<'_, E> {
        Poster::new(self, Role::Ordinary)
    }

    #[inline(always)]
    pub(crate) fn lock_free_poster(&self) -> Poster<'_, E> {
        Poster::new(self, Role::LockFree)
    }
}

impl<'a, E> Poster<'a, E> {
    #[inline(always)]
    fn new(ring: &'a Ring<E>, role: Role) -> Self {
        Self {
            ring,
            role,
            _not_send: PhantomData,
        }
    }

    /// # Safety
    /// The caller has set the ring's `SOLE` flag, and no other thread has such a poster during `'a`.
    #[inline(always)]
    pub(super) unsafe fn sole(ring: &'a Ring<E>) -> Self {
        Self::new(ring, Role::Sole)
    }

    #[inline(always)]
    pub(crate) fn ring(self) -> &'a Ring<E> {
        self.ring
    }

    /// The lease that this poster is the holder of.
    #[inline(always)]
    fn lease(self) -> Option<&'a Lease> {
        match self.role {
            Role::LockFree => None,
            Role::Ordinary => self.ring.front.tail.thread_lease(),
            Role::Sole => self.ring.front.tail.sole_lease(),
        }
    }

    /// The flag that the tail has while this poster's posts need nothing but a claim.
    #[inline(always)]
    fn usual_flag(self) -> u64 {
        if self.role == Role::Sole { SOLE } else { 0 }
    }

    /// Where a position's slot lies, if it is below a limit that the caller has read. The block has then
    /// been installed, and it leaves the table only after the position has left it. So if the tail is
    /// afterwards found at that position, this is the right block, and the limit lies within it.
    #[inline(always)]
    fn slot_at(self, position: u64) -> Slot<E> {
        let geometry = &self.ring.geometry;
        let block = self.ring.table.peek(geometry.number_of(position));
        Slot::at(geometry, block, geometry.slot_of(position))
    }

    /// Claims up to `wanted` slots, if they are below the limit and no other flag is set.
    ///
    /// # Safety
    /// `lease` is what [`lease`](Self::lease) returns.
    #[inline(always)]
    unsafe fn claim_fast(self, lease: Option<&Lease>, wanted: usize) -> Option<(Slot<E>, usize)> {
        let tail = &self.ring.front.tail;
        // SAFETY: this is its holder, and the ring holds `E`s.
        let leased = |lease| unsafe { tail.claim_leased(lease, wanted) };
        if let Some(claimed) = lease.and_then(leased) {
            return Some(claimed);
        }
        let (word, limit) = (tail.expected(), tail.limit());
        let position = word ^ self.usual_flag();
        if position >= limit {
            return None;
        }
        let count = (limit - position).min(wanted as u64) as usize;
        let first = self.slot_at(position);
        // SAFETY: as `slot_at` says, and a position below the limit has no flag.
        unsafe { tail.claim(word, 0, count) }.then_some((first, count))
    }

    /// Posts an event if that takes nothing but a claim and a stamp, and otherwise hands it back.
    #[inline(always)]
    pub(crate) fn post_fast(self, event: E) -> Result<(), E> {
        // SAFETY: it is this poster's lease.
        unsafe { self.post_under(self.lease(), event) }
    }

    /// # Safety
    /// `lease` is what [`lease`](Self::lease) returns.
    #[inline(always)]
    pub(super) unsafe fn post_under(self, lease: Option<&Lease>, event: E) -> Result<(), E> {
        // SAFETY: the caller's promise.
        let Some((slot, _)) = (unsafe { self.claim_fast(lease, 1) }) else {
            return Err(event);
        };
        // SAFETY: the ring holds `E`s, and the slot has just been claimed.
        unsafe { slot.publish(event) };
        Ok(())
    }

    /// Posts the first of `events` like that, and returns how many.
    #[inline(always)]
    pub(crate) fn post_run_fast(self, events: &mut impl Events<E>) -> usize {
        // SAFETY: it is this poster's lease.
        let Some((first, count)) = (unsafe { self.claim_fast(self.lease(), events.len()) }) else {
            return 0;
        };
        // SAFETY: the ring holds `E`s, and the slots have just been claimed, no more than the events.
        unsafe { move_in(first, count, events) };
        count
    }

    /// Posts at least the first of `events`, which weighs `weight`, and returns how many.
    pub(crate) fn post_run(
        self,
        events: &mut impl Events<E>,
        weight: u64,
        priority: Priority,
    ) -> Result<usize, Refusal> {
        match self.role {
            Role::LockFree => self.ring.front.tail.policy.note_lock_free_post(),
            _ => self.give_up_lease(),
        }
        let is_sole = self.role == Role::Sole;
        let (count, after) = self.ring.post_slowly(events, weight, priority, is_sole)?;
        if after.was_contended {
            let is_recent = |lease: &Lease| lease.was_used_lately(after.end());
            self.ring.back_off(self.lease().is_some_and(is_recent));
        } else if !after.wakes_sleepers {
            self.take_lease();
        }
        Ok(count)
    }

    #[inline]
    pub(super) fn give_up_lease(self) {
        if let Some(lease) = self.lease() {
            // SAFETY: this is its holder.
            unsafe { self.ring.front.tail.give_up_lease(lease) };
        }
    }

    /// Leases the slots up to the limit, if that is likely to pay.
    fn take_lease(self) {
        let tail = &self.ring.front.tail;
        let (word, limit) = (tail.peek(), tail.limit());
        let position = word ^ self.usual_flag();
        let is_worthwhile = position < limit
            && tail.has_leases()
            && tail.policy.can_afford_lease(position)
            && match self.role {
                Role::LockFree => false,
                Role::Ordinary => {
                    tail.policy.favours_leases(position)
                        && fence::prepare_in_background()
                        && thread_number::take()
                }
                Role::Sole => fence::is_available(),
            };
        if let Some(lease) = is_worthwhile.then(|| self.lease()).flatten() {
            self.ring.consider_cache_flush(position);
            // SAFETY: this is its holder, a position below the limit has no flag, and as `slot_at` says.
            unsafe { tail.take_lease(lease, word, self.slot_at(position), limit) };
        }
    }
}
