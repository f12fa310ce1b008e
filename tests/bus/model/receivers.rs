//! Receivers. The model's own thread reads them, so each receive is checked exactly.

use std::sync::Arc;

use flintbus::{Failure, Overflow, Receiver, TryRecvError};

use super::Model;
use super::events::{Event, explode};
use super::record::Record;

pub struct Subscribed<E> {
    receiver: Receiver<E>,
    pub record: Arc<Record>,
    is_filtered: bool,
    start: u64,
    /// The events before this one are history, and take up none of its room.
    live_from: u64,
    pub next: u64,
    missed: u64,
    /// How many gaps it has had since its last event.
    gaps_in_a_row: u32,
    /// The first event that may have been posted while it was full.
    full_since: Option<u64>,
}

impl<E> Subscribed<E> {
    /// The first event that takes up its room.
    pub fn backlog_start(&self) -> u64 {
        self.next.max(self.live_from)
    }
}

/// The filter panics on multiples of 7, and turns down those of 3.
fn is_wanted(number: u64) -> bool {
    !number.is_multiple_of(7) && !number.is_multiple_of(3)
}

impl<E: Event> Model<E> {
    pub(super) fn subscribe(&mut self, argument: usize, options: u8) {
        let (mut builder, record) = self.listener(options, Failure::Continue);
        let is_filtered = argument >= 160;
        if is_filtered {
            let (record, drops) = (record.clone(), self.drops.clone());
            builder = builder.filter(move |event| {
                let panics = event.number().is_multiple_of(7);
                record.note(event.number(), drops.is_alive(event.id()), !panics);
                if panics {
                    explode()
                } else {
                    is_wanted(event.number())
                }
            });
        }
        if let Some((receiver, start)) =
            self.check_attached(&record, builder.subscribe(), Receiver::stats)
        {
            self.receivers.push(Subscribed {
                receiver,
                record,
                is_filtered,
                start,
                live_from: if self.started { self.position() } else { 0 },
                next: start,
                missed: 0,
                gaps_in_a_row: 0,
                full_since: None,
            });
        }
    }

    pub(super) fn drain(&mut self, index: usize) {
        while self.started && self.receivers[index].next < self.position() {
            self.receive(index, 64);
        }
    }

    pub(super) fn receive(&mut self, index: usize, limit: usize) {
        if !self.receivers[index].record.upstream.is_empty() {
            self.settle();
        }
        let outcome = self.receivers[index]
            .receiver
            .try_recv_many(limit)
            .map(|events| {
                assert!(
                    events.len() <= limit
                        && events.iter().all(|event| self.drops.is_alive(event.id()))
                );
                let numbers = events.sequence()..events.sequence() + events.len() as u64;
                assert!(events.iter().map(E::number).eq(numbers.clone()));
                numbers
            });
        let (position, model) = (self.position(), &self.receivers[index]);
        let record = &model.record;
        let passed = model.start + model.receiver.stats().delivered + model.missed;
        let lent = outcome.clone().unwrap_or(passed..passed);
        assert!(model.next <= lent.start && lent.end == passed);

        // `DropOldest` keeps exactly the newest events, unless a budget takes more of them.
        let kept_from = position.saturating_sub(self.depth() + record.history);
        let is_too_old = |number| record.overflow == Overflow::DropOldest && number < kept_from;
        for number in model.next..passed {
            // Whatever it went past without lending, its filter must have turned down.
            assert_eq!(
                lent.contains(&number),
                !model.is_filtered || is_wanted(number)
            );
            assert!(
                self.started
                    && record.may_get(number)
                    && (self.is_vital(number) || !is_too_old(number))
            );
        }
        // After two gaps in a row it skips ahead, by 16 times what it has lost since, short of the newest.
        let earlier_gaps = if passed == model.next {
            model.gaps_in_a_row
        } else {
            0
        };
        let lost_since = kept_from.saturating_sub(passed);
        let is_skipped = |number: u64| {
            earlier_gaps >= 2
                && !self.stopped
                && number < (kept_from + 16 * lost_since).min(position - 1)
        };
        let may_overflow = |number| match record.overflow {
            Overflow::Block => false,
            Overflow::DropOldest if self.budget.is_none() => {
                is_too_old(number) || is_skipped(number)
            }
            Overflow::DropOldest => model.full_since.is_some(),
            _ => model.full_since.is_some_and(|first| number >= first),
        };
        let mut gap = 0;
        match outcome {
            Ok(_) => {}
            Err(TryRecvError::Gap(missed)) => {
                let may_lose = |number| {
                    !record.must_get(number) || !self.is_vital(number) && may_overflow(number)
                };
                let lost = passed..passed + missed;
                assert!(
                    missed > 0 && lost.clone().all(may_lose),
                    "{lost:?} of {position}, {:?}",
                    model.receiver.stats()
                );
                gap = missed;
            }
            Err(TryRecvError::Empty) => {
                assert!(!self.started || !self.stopped && passed == position)
            }
            Err(TryRecvError::Stopped) => assert!(self.stopped && passed == position),
        }
        let model = &mut self.receivers[index];
        model.gaps_in_a_row = earlier_gaps + u32::from(gap > 0);
        (model.next, model.missed) = (passed + gap, model.missed + gap);
    }

    pub(super) fn check_receiver(&self, index: usize) {
        let (position, model) = (self.position(), &self.receivers[index]);
        let (stats, record) = (model.receiver.stats(), &model.record);
        assert_eq!(
            stats.delivered + stats.dropped + stats.lag,
            position - model.start
        );
        assert_eq!(stats.delivered + model.missed, model.next - model.start);
        assert_eq!(stats.panics, record.failures().len() as u64);
        assert_eq!(record.calls().wrong.first(), None);
        assert!(stats.dropped >= model.missed && stats.lag <= stats.max_lag);

        let vital = (model.start..position)
            .filter(|&number| self.is_vital(number))
            .count() as u64;
        let history = record.history + record.history.min(1) * 2 * self.slack();
        assert!(stats.max_lag <= self.depth() + history + vital);
        if record.overflow == Overflow::Block {
            let backlog = model.backlog_start()..position;
            assert!(position - backlog.start <= self.depth() && !self.is_too_heavy(backlog));
        }
    }

    /// Notes which receivers are full, after an operation that began at the position `before`.
    pub(super) fn note_full_receivers(&mut self, before: u64) {
        let position = self.position();
        for model in &mut self.receivers {
            // A post that is refused in the end may have made room for its event.
            let weight = (model.next..=position).map(super::weight).sum::<u64>();
            let is_full = position - model.backlog_start() > self.capacity
                || self.budget.is_some_and(|budget| weight > budget);
            model.full_since = model.full_since.or(is_full.then_some(before));
        }
    }
}
