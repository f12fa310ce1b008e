//! A budget in bytes.
//!
//! On a bus with a budget every block has one slot, and the events in the table weigh at most the
//! budget. A post makes room by taking the oldest events out of the table, which is how a `DropOldest`
//! listener loses them. It has to wait if a lossless listener still needs the oldest one.
//! A `DropNewest` listener gets its events as [`inbox`](super::inbox) says.

use std::sync::atomic::Ordering::Relaxed;

use super::block::Block;
use super::room::Laggard;
use super::{Core, Priority, Refusal};
use crate::bus::sync::{AtomicU64, Padded};

/// Flags beside an event's weight. The thread that sets the second of them takes the weight off the
/// total, since an event can leave the table before its poster has written the weight.
const WEIGHED: u64 = 1 << 63;
const EVICTED: u64 = 1 << 62;
/// No machine holds more, and sums of weights up to this cannot overflow.
const LARGEST: u64 = 1 << 48;

/// The total orders nothing, so every access here is Relaxed.
pub(super) struct Budget {
    pub(super) limit: u64,
    /// The weight of the events in the table, and of those on their way in.
    held: Box<Padded<AtomicU64>>,
}

impl Budget {
    pub(super) fn new(limit: usize) -> Self {
        Self {
            limit: (limit as u64).min(LARGEST),
            held: Box::new(Padded::new(AtomicU64::new(0))),
        }
    }

    /// Every weight above the limit has the same effect.
    pub(super) fn clamp(&self, weight: usize) -> u64 {
        (weight as u64).min(self.limit + 1)
    }

    pub(super) fn refund(&self, weight: u64) {
        self.held.fetch_sub(weight, Relaxed);
    }

    pub(super) fn note_weight(&self, block: Block<'_>, weight: u64) {
        if block.header().weight.fetch_or(WEIGHED | weight, Relaxed) & EVICTED != 0 {
            self.refund(weight);
        }
    }

    pub(super) fn note_evicted(&self, block: Block<'_>) {
        let word = block.header().weight.fetch_or(EVICTED, Relaxed);
        if word & EVICTED == 0 {
            self.refund(word & !WEIGHED);
        }
    }
}

/// The weight of a block's event, once it has been posted to a bus with a budget.
pub(super) fn weight_of(block: Block<'_>) -> Option<u64> {
    let word = block.header().weight.load(Relaxed);
    (word & WEIGHED != 0).then_some(word & !(WEIGHED | EVICTED))
}

impl Core {
    /// The budget in bytes, if there is one.
    pub(crate) fn budget(&self) -> Option<u64> {
        self.budget.as_ref().map(|budget| budget.limit)
    }

    /// Adds an event's weight to the total, if there is room for it.
    pub(super) fn charge(
        &self,
        budget: &Budget,
        weight: u64,
        priority: Priority,
    ) -> Result<(), Refusal> {
        loop {
            let queued_behind = (priority == Priority::Newcomer && self.rear.room.waiting() > 0)
                .then(|| self.find_laggard(self.position()))
                .flatten();
            let held = match queued_behind {
                Some(laggard) => Err(laggard),
                None if self.has_started() => self.free_weight(budget, weight),
                None => match budget.held.load(Relaxed) {
                    held if held == 0 || held + weight <= budget.limit => Ok(held),
                    _ => return Err(Refusal::NotStarted),
                },
            };
            let add = |held| {
                budget
                    .held
                    .compare_exchange(held, held + weight, Relaxed, Relaxed)
            };
            match held {
                Ok(held) if add(held).is_ok() => return Ok(()),
                Ok(_) => {}
                Err(laggard) => self
                    .refuse_for(laggard, self.position(), priority)
                    .map_or(Ok(()), Err)?,
            }
        }
    }

    /// Takes events out of the table until `weight` more fits, or none is left. Returns the total.
    pub(super) fn free_weight(&self, budget: &Budget, weight: u64) -> Result<u64, Laggard<'_>> {
        loop {
            let (held, oldest) = (budget.held.load(Relaxed), self.oldest_event());
            let position = self.position();
            if held + weight <= budget.limit || oldest >= position {
                return Ok(held);
            }
            if oldest >= self.known_floor() {
                let needs_it = |laggard: &Laggard<'_>| laggard.start <= oldest;
                self.find_laggard(position)
                    .filter(needs_it)
                    .map_or(Ok(()), Err)?;
            }
            // SAFETY: a block has one slot, and the position is past this one.
            unsafe { self.evict_before(oldest + 1) };
        }
    }
}
