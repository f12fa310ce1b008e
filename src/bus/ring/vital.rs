//! Vital events, which dropping listeners get too.
//!
//! A vital event takes a sequence number like any other, but its slot stays empty. The event lies in
//! a log, behind the consumers' lock, until every listener is past it. A reader looks there when it
//! comes to such a slot, and before it reports a gap.

use std::any::Any;
use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::consumers::Consumers;
use super::tail::CLOSED;
use super::{Core, Priority, Refusal, Ring};
use crate::bus::semaphore::Permits;

/// How many vital events the log holds beyond those that fit in the window.
const OVERDUE_EVENTS: u64 = 1024;

/// An event of the ring's type.
pub(super) type VitalEvent = Arc<dyn Any + Send + Sync>;

pub(super) struct Vital {
    pub(super) sequence: u64,
    pub(super) weight: u64,
    pub(super) event: VitalEvent,
}

#[derive(Default)]
pub(super) struct VitalLog {
    events: VecDeque<Vital>,
    weight: u64,
    /// The first sequence number of each lot that has left the log and is still being dropped.
    pub(super) being_dropped: Vec<u64>,
}

impl VitalLog {
    pub(super) fn within(&self, range: Range<u64>) -> impl ExactSizeIterator<Item = &Vital> {
        let index_of = |sequence| {
            self.events
                .partition_point(|vital| vital.sequence < sequence)
        };
        self.events
            .range(index_of(range.start)..index_of(range.end.max(range.start)))
    }

    pub(super) fn oldest(&self) -> Option<u64> {
        self.events.front().map(|vital| vital.sequence)
    }

    /// Takes out the events before `sequence`, for the caller to drop outside the lock.
    pub(super) fn take_before(&mut self, sequence: u64) -> Vec<Vital> {
        let count = self.within(0..sequence).len();
        let taken = Vec::from_iter(self.events.drain(..count));
        self.weight -= taken.iter().map(|vital| vital.weight).sum::<u64>();
        self.being_dropped
            .extend(taken.first().map(|vital| vital.sequence));
        taken
    }
}

impl<E: Send + Sync + 'static> Ring<E> {
    /// Takes the event out of `event`, if it is accepted.
    pub(crate) fn post_vital(
        &self,
        event: &mut Option<E>,
        weight: u64,
        priority: Priority,
    ) -> Result<(), Refusal> {
        let mut shared = Arc::<E>::new_uninit();
        let mut consumers = self.consumers();
        let ahead = match priority {
            Priority::Newcomer => self.rear.vital_room.waiting() as u64,
            _ => 0,
        };
        if let Some(name) = self.vital_laggard(
            &consumers,
            Permits {
                count: ahead + 1,
                weight,
            },
        ) {
            return Err(Refusal::FullOfVital(name));
        }
        let place = Arc::get_mut(&mut shared).expect("it is not shared yet");
        assert!(event.is_some(), "a post has an event");
        // Relaxed: the claim publishes it.
        self.has_had_vital.store(true, Relaxed);
        self.front.tail.give_up_own_lease();
        let claim = self.claim(1, weight, priority, false)?;
        place.write(event.take().expect("it was there just now"));
        consumers.vital.weight += weight;
        consumers.vital.events.push_back(Vital {
            sequence: claim.after.end() - 1,
            weight,
            // SAFETY: it has just been written.
            event: unsafe { shared.assume_init() },
        });
        // SAFETY: the slot has been claimed, and the event is vital.
        unsafe { claim.block.publish_empty(claim.slots, true) };
        let is_unread = consumers.attached == 0;
        drop(consumers);
        // SAFETY: the claim is this ring's.
        unsafe { self.finish(claim.after) };
        if is_unread {
            self.sweep(None);
        }
        Ok(())
    }
}

impl Core {
    /// The listener that keeps this many more vital events out of the log, if one does.
    fn vital_laggard(&self, consumers: &Consumers, more: Permits) -> Option<Arc<str>> {
        let log = &consumers.vital;
        let too_many =
            log.events.len() as u64 + more.count > self.depth + self.history + OVERDUE_EVENTS;
        // Events that are still in the window are kept within the budget as all others are.
        let too_heavy = self.budget().is_some_and(|budget| {
            log.weight + more.weight > budget && log.oldest() < Some(self.oldest_event())
        });
        let oldest = log
            .oldest()
            .filter(|_| (too_many || too_heavy) && self.front.tail.peek() & CLOSED == 0)?;
        let laggard = consumers
            .needing_vital(oldest)
            .find(|(from, _)| *from <= oldest)?;
        Some(Arc::clone(&laggard.1.name))
    }

    /// The position, and the numbers of the vital events before it that a listener may still need.
    pub(crate) fn vital_sequences(&self) -> (u64, Vec<u64>) {
        let consumers = self.consumers();
        let sequences = consumers.vital.events.iter().map(|vital| vital.sequence);
        (consumers.position(|| self.position()), sequences.collect())
    }

    /// Wakes as many of the waiting vital posts as fit, in their order.
    pub(crate) fn admit_waiting_vital_posts(&self) {
        let fits = |permits| self.vital_laggard(&self.consumers(), permits).is_none();
        self.rear.vital_room.admit(fits);
    }

    /// Wakes every waiting post, to be told that it can no longer be accepted.
    pub(super) fn refuse_waiting_posts(&self) {
        self.rear.room.admit(|_| true);
        self.rear.vital_room.admit(|_| true);
    }
}
