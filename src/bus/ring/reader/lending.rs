//! Runs of events on loan, for listeners that read on before they have finished with earlier events:
//! those that gather batches, and pools.

use std::ops::{Deref, Range};
use std::sync::Arc;

use super::Reader;
use crate::bus::ring::Ring;
use crate::bus::ring::references::OwnedBlockRef;
use crate::bus::ring::vital::VitalEvent;

/// Events that stay alive until they are given back to their reader.
pub(crate) struct Run<E> {
    events: *const [E],
    first: u64,
    /// What keeps them in memory. The reader's cursor, or else its need, keeps sweeps away.
    block: OwnedBlockRef,
    vital: Option<VitalEvent>,
    ring: Arc<Ring<E>>,
    reader: u64,
}

// SAFETY: a run only shares its events, and its last holder may drop a vital one.
unsafe impl<E: Send + Sync> Send for Run<E> {}
// SAFETY: as above.
unsafe impl<E: Send + Sync> Sync for Run<E> {}

impl<E> Run<E> {
    pub(crate) fn sequences(&self) -> Range<u64> {
        self.first..self.first + self.events.len() as u64
    }
}

impl<E> Deref for Run<E> {
    type Target = [E];

    #[inline]
    fn deref(&self) -> &[E] {
        if let Some(block) = self.block.block() {
            let slot = block.geometry.slot_of(self.first);
            block.note_read(slot..slot + self.events.len());
        }
        // SAFETY: the events were ready when they were lent, and are kept as the fields say.
        unsafe { &*self.events }
    }
}

impl<E> Reader<E> {
    /// Moves past the first `count` ready events, and leaves the cursor before them. With none on
    /// loan, the cursor catches up again.
    pub(crate) fn lend(&mut self, count: usize) -> Run<E> {
        assert!(count > 0, "a run has an event");
        let run = Run {
            events: self.events(count),
            first: self.next,
            block: OwnedBlockRef::new(&self.ring.table.store, self.block.share()),
            vital: self.vital.as_ref().map(|vital| Arc::clone(&vital.event)),
            ring: Arc::clone(&self.ring),
            reader: self.consumer.id,
        };
        self.loans.push_back(self.next);
        self.next += count as u64;
        self.begin(0);
        self.leave_finished_events();
        self.plan_plain_moves();
        run
    }

    /// Takes runs back. `delivered` of their events count as delivered, and the rest as abandoned.
    pub(crate) fn take_back(&mut self, runs: impl IntoIterator<Item = Run<E>>, delivered: u64) {
        for run in runs {
            assert!(
                Arc::ptr_eq(&run.ring, &self.ring) && run.reader == self.consumer.id,
                "the run is another reader's"
            );
            let index = self.loans.partition_point(|&first| first < run.first);
            self.loans.remove(index);
            if let Some(vital) = run.vital {
                self.ring.run_destructor(vital);
                self.checkpoint_soon();
            }
        }
        self.settle(delivered, 0);
    }

    /// The first event that it has not finished with.
    pub(crate) fn first_unfinished(&self) -> u64 {
        self.loans.front().copied().unwrap_or(self.next)
    }

    /// Books events as delivered or lost, and moves the cursor as far as the loans allow.
    pub(super) fn settle(&mut self, delivered: u64, lost: u64) {
        let (cursor, new) = (&self.consumer.cursor, self.first_unfinished());
        let mut consumers = self.ring.consumers();
        // Outside the lock, statistics could find the gap neither ahead of the reader nor booked.
        self.begin(0);
        let warns = lost > 0 && !consumers.is_quiet;
        let entry = consumers
            .entry(&self.consumer)
            .expect("a consumer is listed until it leaves");
        let moved = new - cursor.get();
        entry.delivered_offset = entry
            .delivered_offset
            .wrapping_add(moved)
            .wrapping_sub(delivered);
        // What an abandoned listener had lost was booked when it was abandoned.
        entry.skipped += if entry.abandoned { 0 } else { lost };
        // SAFETY: every run before this has been given back, and the reader is past them.
        unsafe { cursor.set(new) };
        drop(consumers);
        if warns {
            self.ring.warnings.raise();
        }
        self.report_progress();
    }
}
