//! The slow path of a post, which sees to flags, room and blocks. Nothing here waits.

use std::mem::needs_drop;
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use super::block::Block;
use super::cursors::Set;
use super::slot::Slot;
use super::table::NotInstalled;
use super::tail::{CLOSED, LEASED, NO_LISTENERS, POSITION, SLEEPER, SOLE};
use super::{Core, Priority, Refusal, Ring};
use crate::bus::callback::{Inside, contain};

/// With this many listeners, waking them all can take longer than the first one's nap.
const CROWD: u64 = 32;

/// Events that lie side by side, and can be moved into the ring.
///
/// # Safety
/// After `forget(count)`, the first `count` events have been moved out bit by bit. The source must not
/// drop them or give them out again, unless they are `Copy`. Nothing else changes what `events` returns,
/// and neither method runs a user's code.
pub(crate) unsafe trait Source<E> {
    fn events(&self) -> &[E];
    fn forget(&mut self, count: usize);
}

/// What a post takes its events from: an `Option`, a [`Buffer`](super::Buffer) or a slice.
pub(crate) trait Events<E>: Source<E> {
    #[inline(always)]
    fn len(&self) -> usize {
        self.events().len()
    }
}

// SAFETY: the event is forgotten.
unsafe impl<E> Source<E> for Option<E> {
    fn events(&self) -> &[E] {
        self.as_slice()
    }

    fn forget(&mut self, _: usize) {
        std::mem::forget(self.take());
    }
}

// SAFETY: the events are `Copy`.
unsafe impl<E: Copy> Source<E> for &[E] {
    #[inline(always)]
    fn events(&self) -> &[E] {
        self
    }

    #[inline(always)]
    fn forget(&mut self, count: usize) {
        *self = &self[count..];
    }
}

impl<E> Events<E> for Option<E> {}
impl<E: Copy> Events<E> for &[E] {}

/// # Safety
/// The ring holds `E`s, and the caller has claimed `count` slots from `first` on. There is an event
/// for each.
#[inline(always)]
pub(super) unsafe fn move_in<E>(first: Slot<E>, count: usize, events: &mut impl Source<E>) {
    // SAFETY: the caller's promise, and the events are forgotten next.
    unsafe { first.publish_run(events.events().as_ptr(), count) };
    events.forget(count);
}

impl<E> Ring<E> {
    /// What an event weighs, or 0 on a bus without a budget. This calls the user's function.
    pub(crate) fn weigh(&self, events: &impl Events<E>) -> u64 {
        match (&self.budget, &self.weigh, events.events().first()) {
            (Some(budget), Some(weigh), Some(event)) => budget.clamp(weigh(event)),
            _ => 0,
        }
    }

    /// Posts at least the first of `events`. Returns how many, and what the post met.
    #[inline(never)]
    pub(super) fn post_slowly(
        &self,
        events: &mut impl Events<E>,
        weight: u64,
        priority: Priority,
        is_sole: bool,
    ) -> Result<(usize, AfterPost), Refusal> {
        assert!(events.len() > 0, "a post has an event");
        let claim = self.claim(events.len(), weight, priority, is_sole)?;
        let (block, slots) = (claim.block, claim.slots.clone());
        let count = slots.len();
        // A destructor's posts are left in the ring, so that dropping them cannot recurse.
        if !(needs_drop::<E>() && claim.is_unowed) || Inside::destructor_of(self.id()) {
            // SAFETY: the ring holds `E`s, and the slots have been claimed, no more than the events.
            unsafe {
                move_in(
                    Slot::at(&self.geometry, block.pointer.as_ptr(), slots.start),
                    count,
                    events,
                )
            };
            // SAFETY: the claim is this ring's.
            unsafe { self.finish(claim.after) };
            return Ok((count, claim.after));
        }
        // SAFETY: the slots have been claimed, and no listener is owed them.
        unsafe { block.publish_empty(slots, false) };
        // SAFETY: the claim is this ring's.
        unsafe { self.finish(claim.after) };
        let _inside = Inside::destructors(self.id());
        for _ in 0..count {
            // SAFETY: the source forgets the event next.
            let event = unsafe { std::ptr::read(&events.events()[0]) };
            events.forget(1);
            contain(|| drop(event))
                .unwrap_or_else(|panic| self.warnings.destructor_panicked(panic));
        }
        Ok((count, claim.after))
    }
}

/// Slots that are a poster's to stamp. Readers wait for them, so until they are stamped no user's
/// code may run, and nothing may wait.
pub(super) struct Claim<'a> {
    pub(super) block: Block<'a>,
    pub(super) slots: Range<usize>,
    /// No listener is owed these events.
    pub(super) is_unowed: bool,
    pub(super) after: AfterPost,
}

/// What a poster needs to know once it has stamped its slots.
#[derive(Clone, Copy)]
pub(super) struct AfterPost {
    /// The sequence number after its last event.
    end: u64,
    room_end: u64,
    pub(super) wakes_sleepers: bool,
    pub(super) was_contended: bool,
}

impl AfterPost {
    pub(super) fn end(&self) -> u64 {
        self.end
    }
}

impl Core {
    /// Claims from one slot to `wanted`. The first of them is for an event that weighs `weight`.
    pub(super) fn claim(
        &self,
        wanted: usize,
        weight: u64,
        priority: Priority,
        is_sole: bool,
    ) -> Result<Claim<'_>, Refusal> {
        let (tail, geometry) = (&self.front.tail, &self.geometry);
        let mut was_contended = tail.peek() < tail.limit();
        loop {
            let word = tail.load();
            if word & CLOSED != 0 {
                return Err(Refusal::Stopped);
            } else if word & SOLE != 0 && !is_sole {
                return Err(Refusal::SolePoster);
            }
            let position = word & POSITION;
            let room = self.room_at(position, priority)?;
            if word & LEASED != 0 {
                tail.revoke_lease();
                was_contended = true;
                continue;
            }
            // SAFETY: the position has reached this block.
            let block = match unsafe { self.install(geometry.number_of(position)) } {
                Ok(block) => block,
                Err(NotInstalled::OutOfMemory) => return Err(Refusal::OutOfMemory),
                Err(_) => continue,
            };
            let end = (position + wanted as u64)
                .min(room.end)
                .min(geometry.end_of_block(position));
            let count = (end - position) as usize;
            if let Some(budget) = &self.budget {
                self.charge(budget, weight, priority)?;
            }
            // SAFETY: the flags have been checked, and the slots end with the installed block.
            if !unsafe { tail.claim(word, word & SLEEPER, count) } {
                self.budget.iter().for_each(|budget| budget.refund(weight));
                was_contended = true;
                continue;
            }
            // SAFETY: the block was in the table before the claim, so the claimed slots keep it in use.
            let block = unsafe { Block::new(block, geometry) };
            self.budget
                .iter()
                .for_each(|budget| budget.note_weight(block, weight));
            let slot = geometry.slot_of(position);
            return Ok(Claim {
                block,
                slots: slot..slot + count,
                // Relaxed: the flag has published it.
                is_unowed: word & NO_LISTENERS != 0 && position >= self.unowed_from.load(Relaxed),
                after: AfterPost {
                    end,
                    room_end: room.shared_end,
                    wakes_sleepers: word & SLEEPER != 0,
                    was_contended,
                },
            });
        }
    }

    /// The rest of a post that took the slow path, once its slots are stamped.
    ///
    /// # Safety
    /// The claim was made on this ring.
    pub(super) unsafe fn finish(&self, after: AfterPost) {
        if after.wakes_sleepers {
            self.wake_sleepers();
        }
        if self.budget.is_some() {
            self.fill_backlogs(after.end);
        }
        if after.end >= self.front.tail.limit() {
            // SAFETY: the claim moved this ring's tail to `end`.
            unsafe { self.advance_window(after.end, after.room_end) };
        }
    }

    fn wake_sleepers(&self) {
        // Relaxed: these only decide how listeners wait.
        if self.rear.nappers.load(Relaxed) < CROWD {
            return self.cursors.wake(Set::Asleep);
        }
        self.rear.waking_crowd.fetch_add(1, Relaxed);
        self.cursors.wake(Set::Asleep);
        self.rear.waking_crowd.fetch_sub(1, Relaxed);
    }
}
