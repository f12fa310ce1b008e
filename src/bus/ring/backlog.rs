//! The blocks that one listener holds references to, so that it can read them after the table has
//! moved on.
//!
//! A `DropNewest` listener reserves every block that it is going to read, before the events are
//! posted (but see [`inbox`](super::inbox)). A listener that is detached gets the blocks that it has
//! yet to read, and one that asks for the history gets those. Other listeners have none, and read
//! straight from the table.

use std::collections::VecDeque;
use std::ops::Range;

use super::budget::weight_of;
use super::references::OwnedBlockRef;

pub(super) struct Backlog {
    /// In the order of their events.
    held: VecDeque<Held>,
    /// From this event on the listener reads from the table. `u64::MAX` if it never does.
    pub(super) table_from: u64,
    /// On a bus with a budget: how many leading blocks have been weighed, and the weight of all that are.
    weighed: usize,
    weight: u64,
}

pub(super) struct Held {
    pub(super) block: OwnedBlockRef,
    /// The block's events that the listener is owed.
    pub(super) events: Range<u64>,
    /// The reader has begun on it, so it can no longer be taken away.
    pub(super) begun: bool,
    weight: Option<u64>,
}

impl Backlog {
    /// Posts can add up to `room` blocks to it without allocating. `None` means that memory has run out.
    pub(super) fn new(room: usize) -> Option<Self> {
        let mut held = VecDeque::new();
        held.try_reserve_exact(room).ok()?;
        Some(Self {
            held,
            table_from: u64::MAX,
            weighed: 0,
            weight: 0,
        })
    }

    pub(super) fn len(&self) -> usize {
        self.held.len()
    }

    pub(super) fn push(&mut self, block: OwnedBlockRef, events: Range<u64>) {
        self.held.push_back(Held {
            block,
            events,
            begun: false,
            weight: None,
        });
    }

    /// The first block with an event from `sequence` on.
    pub(super) fn first_from(&mut self, sequence: u64) -> Option<&mut Held> {
        let index = self
            .held
            .partition_point(|held| held.events.end <= sequence);
        self.held.get_mut(index)
    }

    pub(super) fn ranges(&self) -> impl Iterator<Item = Range<u64>> {
        self.held.iter().map(|held| held.events.clone())
    }

    /// Lets go of the blocks whose events all come before `sequence`.
    pub(super) fn forget_before(&mut self, sequence: u64) {
        while self
            .held
            .front()
            .is_some_and(|held| held.events.end <= sequence)
        {
            self.weight -= self
                .held
                .pop_front()
                .and_then(|held| held.weight)
                .unwrap_or(0);
            self.weighed = self.weighed.saturating_sub(1);
        }
    }

    /// Lets go of the events from `end` on, and of the table.
    pub(super) fn cut_off_at(&mut self, end: u64) {
        let kept = self.held.partition_point(|held| held.events.start < end);
        self.weight -= self
            .held
            .drain(kept..)
            .filter_map(|held| held.weight)
            .sum::<u64>();
        self.weighed = self.weighed.min(kept);
        if let Some(last) = self.held.back_mut() {
            last.events.end = last.events.end.min(end);
        }
        self.table_from = u64::MAX;
    }

    /// Weighs the events that have not been weighed yet, and lets go of each that does not fit.
    pub(super) fn trim_to(&mut self, limit: u64) {
        let mut index = self.weighed;
        while let Some(held) = self.held.get_mut(index) {
            let new = held
                .block
                .block()
                .and_then(weight_of)
                .filter(|_| held.weight.is_none());
            if let Some(weight) = new {
                if self.weight > 0 && self.weight + weight > limit && !held.begun {
                    self.held.remove(index);
                    continue;
                }
                (held.weight, self.weight) = (new, self.weight + weight);
            }
            self.weighed += usize::from(index == self.weighed && held.weight.is_some());
            index += 1;
        }
    }
}
