//! One listener's walk through the ring. Every kind of listener, and every receiver, reads through this.
//!
//! A reader [finds](find) events, hands them out and [advances](advance) past them, or [lends](lending)
//! them for longer. Now and then it takes a [checkpoint](checkpoints). With nothing to read it
//! prepares to [`sleep`]. A receiver sweeps when it [catches up](catch_up), and a `DropOldest` reader has
//! to notice [`lapping`].

mod advance;
mod catch_up;
mod checkpoints;
mod find;
mod lapping;
mod lending;
mod sleep;

use std::collections::VecDeque;
use std::ptr::NonNull;
use std::sync::Arc;

pub(crate) use lending::Run;

use super::consumer::{Consumer, Kind};
use super::cursors::Cursor;
use super::pin_cache::CachedPin;
use super::references::OwnedBlockRef;
use super::vital::Vital;
use super::{Ring, budget};
use crate::bus::Overflow;
use crate::bus::sync::{IS_MODEL, lock};
use catch_up::CatchUps;
use checkpoints::Checkpoints;

/// What stands at a reader's position.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Next {
    /// This many events are ready.
    Events(usize),
    /// This many were lost. [`Reader::skip`] moves past them.
    Gap(u64),
    /// Something has changed for the listener. [`Reader::take_control`] finds out what.
    Control,
    Nothing,
    End,
}

pub(crate) struct Reader<E> {
    ring: Arc<Ring<E>>,
    consumer: Arc<Consumer>,
    /// The consumer's cursor, which the `Arc` keeps.
    cursor: NonNull<Cursor>,
    /// The next event to read. The cursor is behind it only while runs are on loan.
    next: u64,
    /// The events from `next` up to this one are stamped, and this reader's to read.
    ready: u64,
    /// Where those events lie: `next` is at this pointer plus `next`, wrapping.
    origin: *const E,
    /// Moving to a position before this one takes nothing but a store to the cursor.
    plain_until: u64,
    /// The block that it is reading, and the end of the events that it is owed there.
    block: OwnedBlockRef,
    block_end: u64,
    /// A run of stamps begins here. Those from `next` up to here have been seen.
    scanned: u64,
    /// The vital event that it is reading instead.
    vital: Option<Vital>,
    /// Copies of what the lock guards. They are out of date only while the control flag is set.
    has_started: bool,
    end: u64,
    is_abandoned: bool,
    table_from: u64,
    loses_oldest: bool,
    /// It lets go of its block between two receives, or leaves it where it can be revoked.
    pins_briefly: bool,
    /// That block, and what `ready` was.
    cached_pin: CachedPin,
    resumable: u64,
    /// Where its last gap ended, and how many gaps had no event between them.
    gaps_in_a_row: (u64, u32),
    checkpoints: Checkpoints,
    catch_ups: CatchUps,
    /// Where each run on loan begins, in order.
    loans: VecDeque<u64>,
}

// SAFETY: the pointers lead to a cursor that is `Sync`, and to events that the reader only shares.
unsafe impl<E: Send + Sync> Send for Reader<E> {}
// SAFETY: as above.
unsafe impl<E: Send + Sync> Sync for Reader<E> {}

impl<E> Reader<E> {
    /// # Safety
    /// The consumer is attached to this ring, and has no other reader.
    pub(super) unsafe fn new(ring: Arc<Ring<E>>, consumer: Arc<Consumer>) -> Self {
        let next = consumer.cursor.get();
        let loses_oldest = consumer.overflow == Overflow::DropOldest;
        let is_live = consumer.cursor.backlog_start() == next;
        let mut reader = Self {
            cursor: NonNull::from(&*consumer.cursor),
            next,
            ready: next,
            origin: std::ptr::null(),
            plain_until: 0,
            block: OwnedBlockRef::new(&ring.table.store, None),
            block_end: next,
            // The position is always where a run begins. The start of the history need not be.
            scanned: if is_live {
                next
            } else {
                ring.geometry.first_of(ring.geometry.number_of(next))
            },
            vital: None,
            has_started: false,
            end: u64::MAX,
            is_abandoned: false,
            table_from: u64::MAX,
            loses_oldest,
            pins_briefly: loses_oldest && consumer.kind == Kind::Receiver,
            cached_pin: CachedPin::NONE,
            resumable: 0,
            gaps_in_a_row: (next, 0),
            checkpoints: Checkpoints::new(&ring, &consumer),
            catch_ups: CatchUps::new(next),
            loans: VecDeque::new(),
            ring,
            consumer,
        };
        reader.take_control();
        reader
    }

    #[inline(always)]
    pub(crate) fn ring(&self) -> &Arc<Ring<E>> {
        &self.ring
    }

    #[inline(always)]
    pub(crate) fn consumer(&self) -> &Arc<Consumer> {
        &self.consumer
    }

    #[inline(always)]
    fn cursor(&self) -> &Cursor {
        // SAFETY: `self.consumer` keeps it.
        unsafe { self.cursor.as_ref() }
    }

    /// The sequence number of the next event.
    #[inline(always)]
    pub(crate) fn position(&self) -> u64 {
        self.next
    }

    /// How many events are known to be ready.
    #[inline(always)]
    pub(crate) fn ready(&self) -> usize {
        (self.ready - self.next) as usize
    }

    /// How many events it may deliver before it has to report its progress. It is at least one.
    #[inline]
    pub(crate) fn until_checkpoint(&self) -> usize {
        self.checkpoints.due.saturating_sub(self.next).max(1) as usize
    }

    /// About how many events it has been getting through between two checkpoints.
    pub(crate) fn stride(&self) -> usize {
        self.checkpoints.stride as usize
    }

    pub(crate) fn is_abandoned(&self) -> bool {
        self.is_abandoned
    }

    /// How far there are events that it is owed, whether or not they are stamped.
    pub(crate) fn horizon(&self) -> u64 {
        if self.has_started {
            self.ring.position().min(self.end)
        } else {
            self.next
        }
    }

    /// Whether the last look stopped at a slot that is yet to be written, rather than at a block's end.
    #[inline]
    pub(crate) fn is_at_the_front(&self) -> bool {
        self.next >= self.scanned && self.next < self.block_end
    }

    /// Learns of a start, a detach, a stop or being given up on.
    #[cold]
    pub(crate) fn take_control(&mut self) {
        self.cursor().take_control();
        let mut consumers = self.ring.consumers();
        let entry = consumers
            .entry(&self.consumer)
            .expect("a consumer is listed until it leaves");
        (self.end, self.is_abandoned) = (entry.end.unwrap_or(u64::MAX), entry.abandoned);
        self.has_started = self.ring.has_started() || entry.end.is_some();
        self.table_from = lock(&self.consumer.backlog).table_from;
    }

    #[inline]
    fn plan_plain_moves(&mut self) {
        self.plain_until = if self.loans.is_empty() {
            self.ready.min(self.checkpoints.due)
        } else {
            0
        };
    }

    #[inline]
    fn forget_ready(&mut self) {
        (self.ready, self.plain_until, self.resumable) = (self.next, 0, 0);
        if let Some(vital) = self.vital.take() {
            self.ring.run_destructor(vital);
        }
    }

    #[inline]
    fn unpin_block(&mut self) {
        self.forget_ready();
        self.release_block();
        self.block_end = self.next;
    }

    #[inline]
    fn release_block(&mut self) {
        // SAFETY: the consumer has no other reader, and the block is from its ring.
        unsafe { self.cached_pin.clear(self.cursor.as_ref(), &mut self.block) };
    }

    /// The first `count` ready events.
    #[inline(always)]
    pub(crate) fn events(&self, count: usize) -> &[E] {
        assert!(count <= self.ready(), "only ready events are read");
        if IS_MODEL && self.vital.is_none() {
            let slot = self.ring.geometry.slot_of(self.next);
            self.block
                .block()
                .iter()
                .for_each(|block| block.note_read(slot..slot + count));
        }
        if count == 0 {
            return &[];
        }
        // SAFETY: ready slots hold events that this listener is owed. Its reference keeps their block
        // (or the vital event), and its cursor keeps sweeps away. Only `&mut self` changes either.
        unsafe { std::slice::from_raw_parts(self.origin.wrapping_add(self.next as usize), count) }
    }

    /// What the first ready event weighs, on a bus with a budget.
    pub(crate) fn weight(&self) -> u64 {
        let in_block = || budget::weight_of(self.block.block()?);
        self.vital
            .as_ref()
            .map(|vital| vital.weight)
            .or_else(in_block)
            .unwrap_or(0)
    }
}

impl<E> Drop for Reader<E> {
    fn drop(&mut self) {
        self.unpin_block();
        self.begin(0);
        self.ring
            .detach(&self.consumer, !self.consumer.status.was_ended_by_failure());
        self.ring.abandon(&self.consumer);
        // SAFETY: it is this reader's ring, and only runs on loan outlive the reader.
        let needed_from = unsafe { self.ring.leave(&self.consumer, !self.loans.is_empty()) };
        drop(self.cursor().take_waker());
        self.ring
            .sweep_again(needed_from.min(self.checkpoints.swept), None);
        self.consumer.status.end(self.cursor().get());
    }
}
