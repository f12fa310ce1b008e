//! What one listener or receiver was set up with, and what it has been given.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, MutexGuard};

use flintbus::{AttachError, Failure, ListenerBuilder, ListenerStats, Overflow};

use super::Model;
use super::events::Event;

pub struct Record {
    pub name: String,
    pub overflow: Overflow,
    pub on_failure: Failure,
    /// The listeners that it comes after.
    pub upstream: Vec<Arc<Record>>,
    /// How many events of the history it asked for.
    pub history: u64,
    /// Attaching has to fail.
    is_refused: bool,
    calls: Mutex<Calls>,
}

#[derive(Default)]
pub struct Calls {
    /// The events that its callback has been given, in order, each with all that it had lost by then.
    pub handled: Vec<(u64, u64)>,
    pub missed: u64,
    /// For each event that it has handled or filtered out, whether that succeeded.
    pub outcomes: BTreeMap<u64, bool>,
    /// Events that it should not have been given.
    pub wrong: BTreeSet<u64>,
}

impl Record {
    pub fn calls(&self) -> MutexGuard<'_, Calls> {
        self.calls.lock().unwrap()
    }

    /// Notes that it has finished with an event. That may happen once, and only after the listeners
    /// before it have succeeded.
    pub fn note(&self, number: u64, is_alive: bool, has_succeeded: bool) {
        let is_allowed = is_alive && self.may_get(number);
        let mut calls = self.calls();
        if calls.outcomes.insert(number, has_succeeded).is_some() || !is_allowed {
            calls.wrong.insert(number);
        }
    }

    pub fn may_get(&self, number: u64) -> bool {
        let has_succeeded =
            |earlier: &Arc<Record>| earlier.calls().outcomes.get(&number) == Some(&true);
        self.upstream.iter().all(has_succeeded)
    }

    /// A failure that ends a pool or a batch may also take events with it that it had finished.
    pub fn must_get(&self, number: u64) -> bool {
        self.may_get(number)
            && !self
                .upstream
                .iter()
                .any(|earlier| earlier.has_ended_by_failure())
    }

    pub fn failures(&self) -> Vec<u64> {
        let outcomes = &self.calls().outcomes;
        Vec::from_iter(
            outcomes
                .iter()
                .filter(|(_, ok)| !**ok)
                .map(|(number, _)| *number),
        )
    }

    pub fn has_ended_by_failure(&self) -> bool {
        self.on_failure != Failure::Continue && !self.failures().is_empty()
    }

    pub fn fails_a_flush_from(&self, flushed: u64) -> bool {
        self.has_ended_by_failure() || self.failures().last() >= Some(&flushed)
    }
}

impl<E: Event> Model<E> {
    /// Sets up what receivers and listeners with callbacks have in common.
    pub(super) fn listener(
        &mut self,
        options: u8,
        on_failure: Failure,
    ) -> (ListenerBuilder<E>, Arc<Record>) {
        self.attached += 1;
        let name = self.attached.to_string();
        let mut builder = self.bus.listener(&name).on_failure(on_failure);
        let chosen = [
            None,
            Some(Overflow::Block),
            Some(Overflow::DropNewest),
            Some(Overflow::DropOldest),
        ];
        let chosen = chosen[usize::from(options % 4)];
        if let Some(overflow) = chosen {
            builder = builder.overflow(overflow);
        }
        let from_history = (options / 4).is_multiple_of(4) && (self.history > 0 || options < 16);
        if from_history {
            builder = builder.from_history();
        }
        let mut upstream = Vec::new();
        let after = [0, 0, 1, 2][usize::from(options / 16 % 4)];
        for earlier in self.callbacks.iter().rev().take(after) {
            builder = earlier.handle.precede(builder);
            upstream.push(earlier.record.clone());
        }
        let mut inherited = upstream.iter().map(|earlier| earlier.overflow);
        let inherited = inherited.find(|&overflow| overflow != Overflow::Block);
        let record = Record {
            name,
            overflow: chosen.or(inherited).unwrap_or_default(),
            on_failure,
            history: if from_history && self.started {
                self.history
            } else {
                0
            },
            is_refused: self.stopped
                || from_history && (self.history == 0 || !upstream.is_empty())
                || inherited.is_some() && chosen == Some(Overflow::Block)
                || upstream
                    .iter()
                    .any(|earlier| earlier.has_ended_by_failure()),
            upstream,
            calls: Mutex::default(),
        };
        (builder, Arc::new(record))
    }

    /// Checks the outcome of attaching. Returns the listener and the first event that it is owed.
    pub(super) fn check_attached<T>(
        &self,
        record: &Record,
        outcome: Result<T, AttachError>,
        stats: impl Fn(&T) -> ListenerStats,
    ) -> Option<(T, u64)> {
        assert_eq!(outcome.is_err(), record.is_refused);
        let listener = outcome.ok()?;
        if !self.started {
            return Some((listener, 0));
        }
        let stats = stats(&listener);
        let start = self.position() - (stats.delivered + stats.dropped + stats.lag);
        let earliest = self.position().saturating_sub(record.history);
        match self.budget {
            None => assert_eq!(start, earliest),
            Some(_) => assert!(start >= earliest && !self.is_too_heavy(start..self.position())),
        }
        assert_eq!(stats.overflow, record.overflow);
        Some((listener, start))
    }
}
