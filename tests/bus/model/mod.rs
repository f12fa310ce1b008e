//! Runs a sequence of operations on a bus and on a plain sequential model, and compares the two.
//! The property test feeds it seeded bytes, and the fuzzer its own.
//!
//! The model is the list of accepted events and a record for each listener. It knows the promises and
//! the documented bounds, and nothing of blocks or stamps.

mod events;
mod listeners;
mod posting;
mod receivers;
mod record;

use std::ops::Range;
use std::time::Duration;

use flintbus::{Bus, BusHandle, FlushError, SolePoster, Topics};

use events::{Drops, Event, Owned, Plain, weight};
use listeners::Callback;
use receivers::Subscribed;

const WATCHDOG: Duration = Duration::from_secs(120);
/// The most receivers, and the most listeners with callbacks.
const MAX_LISTENERS: usize = 4;
/// The key of the one topic that the model uses.
const TOPIC: u8 = 0;

enum Owner<E> {
    Bus(Bus<E>),
    Topics(Topics<u8, E>),
}

struct Accepted {
    id: usize,
    is_vital: bool,
}

struct Model<E> {
    owner: Owner<E>,
    bus: BusHandle<E>,
    sole_poster: Option<SolePoster<E>>,
    capacity: u64,
    history: u64,
    budget: Option<u64>,
    started: bool,
    stopped: bool,
    accepted: Vec<Accepted>,
    refused: u64,
    /// Flushes have reported the failures on the events before this one.
    flushed: u64,
    drops: Drops,
    /// How many listeners have been attached. Each has its number for a name.
    attached: usize,
    callbacks: Vec<Callback<E>>,
    receivers: Vec<Subscribed<E>>,
}

/// The first two bytes choose the bus, and each three after them are an operation.
pub fn check(bytes: &[u8]) {
    match *bytes {
        [size, blocks, ref operations @ ..] if blocks < 64 => {
            Model::<Plain>::new(size, blocks).run(operations)
        }
        [size, blocks, ref operations @ ..] => Model::<Owned>::new(size, blocks).run(operations),
        _ => {}
    }
}

impl<E: Event> Model<E> {
    fn new(size: u8, blocks: u8) -> Self {
        let capacity = usize::from(size % 24) + 1;
        let history = [0, 0, 3, 29][usize::from(blocks % 4)];
        let (is_topic, budget) = match blocks / 4 % 8 {
            0 => (true, None),
            1..=3 => (false, Some(10 + u64::from(size / 24) * 10)),
            _ => (false, None),
        };
        let (bus, owner) = if is_topic {
            let topics = Topics::with_history(capacity, history).unwrap();
            let _makes_the_topic = topics.listener(TOPIC, "none");
            (topics.topic(&TOPIC).unwrap(), Owner::Topics(topics))
        } else {
            let mut builder = Bus::builder().capacity(capacity).history(history);
            if let Some(budget) = budget {
                builder =
                    builder.max_bytes(budget as usize, |event: &E| weight(event.number()) as usize);
            }
            let bus = builder.build().unwrap();
            (bus.handle(), Owner::Bus(bus))
        };
        Self {
            owner,
            bus,
            sole_poster: None,
            capacity: capacity as u64,
            history: history as u64,
            budget,
            started: is_topic,
            stopped: false,
            accepted: Vec::new(),
            refused: 0,
            flushed: 0,
            drops: Drops::default(),
            attached: 0,
            callbacks: Vec::new(),
            receivers: Vec::new(),
        }
    }

    fn run(mut self, operations: &[u8]) {
        for operation in operations.chunks_exact(3) {
            let before = self.position();
            self.apply(operation[0], usize::from(operation[1]), operation[2]);
            self.follow_fatal_failures();
            self.note_full_receivers(before);
            // Statistics bring backlogs up to date, so reading them every time would hide a post that does not.
            if operation[0] < 96 {
                self.check_accounts();
            }
        }
        self.stop();
        for index in (0..self.receivers.len()).step_by(2) {
            self.drain(index);
        }
        self.check_accounts();
        self.receivers.clear();
        self.drops.assert_all_dropped();
    }

    fn apply(&mut self, operation: u8, argument: usize, options: u8) {
        let pick = |count: usize| (count > 0).then(|| argument % count);
        let (receiver, callback) = (pick(self.receivers.len()), pick(self.callbacks.len()));
        match (operation % 32, receiver, callback) {
            (0..=5, ..) => (0..=argument % 8).for_each(|_| self.try_post(false)),
            (6..=7, ..) => (0..=argument % 3).for_each(|_| self.try_post(true)),
            (8..=10, ..) => self.post_batch(argument % 80, options),
            (11..=16, Some(index), _) => {
                (0..=options / 32).for_each(|_| self.receive(index, usize::from(options % 8) + 1))
            }
            (17..=18, ..) if self.receivers.len() < MAX_LISTENERS => {
                self.subscribe(argument, options)
            }
            (19..=21, ..) if self.callbacks.len() < MAX_LISTENERS => self.spawn(argument, options),
            (22, Some(index), _) => drop(self.receivers.remove(index)),
            (23, _, Some(index)) => self.detach(index),
            (24..=26, ..) => self.start(),
            (27, ..) => self.flush(),
            (28, ..) => {
                (0..self.receivers.len()).for_each(|index| self.drain(index));
                self.flush();
            }
            (29, ..) => self.sole_poster = None,
            (30, ..) if argument < 128 => self.take_sole_poster(),
            (31, ..) if argument < 24 => self.stop(),
            _ => {}
        }
    }

    fn position(&self) -> u64 {
        self.accepted.len() as u64
    }

    fn is_vital(&self, number: u64) -> bool {
        self.accepted[number as usize].is_vital
    }

    fn slack(&self) -> u64 {
        1 << (self.capacity / 2).max(1).ilog2()
    }

    /// The most that a listener can be behind, as documented.
    fn depth(&self) -> u64 {
        self.capacity.next_multiple_of(self.slack()) + self.slack()
    }

    /// Whether these events weigh more than the budget. One that is alone may.
    fn is_too_heavy(&self, events: Range<u64>) -> bool {
        let weights = events.map(weight).filter(|&weight| weight > 0);
        weights.clone().count() > 1
            && self
                .budget
                .is_some_and(|budget| weights.sum::<u64>() > budget)
    }

    fn start(&mut self) {
        if let Owner::Bus(bus) = &self.owner {
            assert_eq!(bus.start().is_ok(), !self.started);
        }
        self.started = true;
    }

    fn flush(&mut self) {
        let position = self.position();
        let is_early = !self.started && position > 0;
        if is_early
            || self
                .receivers
                .iter()
                .any(|receiver| receiver.next < position)
        {
            return assert!(self.bus.flush(Duration::ZERO).is_err());
        }
        let mut named = failed_in(self.bus.flush(WATCHDOG));
        let receivers = self.receivers.iter().map(|receiver| &receiver.record);
        let records = receivers.chain(self.callbacks.iter().map(|callback| &callback.record));
        let failed = records.filter(|record| record.fails_a_flush_from(self.flushed));
        let mut expected = Vec::from_iter(failed.map(|record| record.name.clone()));
        named.sort();
        expected.sort();
        // Listeners that were removed after the stop stay in the bus's report, but not in the model.
        assert!(
            self.stopped || named == expected,
            "{named:?} for {expected:?}"
        );
        self.flushed = position;
        self.callbacks
            .iter()
            .for_each(|callback| self.check_caught_up(callback));

        let kept = if self.stopped { 0 } else { self.history };
        for (number, event) in (0..)
            .zip(&self.accepted)
            .filter(|_| std::mem::needs_drop::<E>())
        {
            let is_history = number + kept >= position;
            let may_be_either = is_history && self.budget.is_some();
            assert!(
                may_be_either || self.drops.is_alive(event.id) == is_history,
                "event {number}"
            );
        }
    }

    fn stop(&mut self) {
        let report = match &self.owner {
            Owner::Bus(bus) => bus.stop_timeout(WATCHDOG).unwrap(),
            Owner::Topics(topics) => topics
                .stop_timeout(WATCHDOG)
                .unwrap()
                .remove(&TOPIC)
                .unwrap(),
        };
        assert_eq!(report.accepted, self.position());
        (self.started, self.stopped) = (true, true);
        self.callbacks
            .iter()
            .for_each(|callback| self.check_caught_up(callback));
    }

    fn check_accounts(&mut self) {
        let stats = self.bus.stats();
        assert_eq!(
            (stats.accepted, stats.refused),
            (self.position(), self.refused)
        );
        (0..self.receivers.len()).for_each(|index| self.check_receiver(index));
    }
}

/// The names of the listeners whose failures a flush reports. Nothing else may be wrong with it.
fn failed_in(flush: Result<(), FlushError>) -> Vec<String> {
    match flush {
        Ok(()) => Vec::new(),
        Err(FlushError::Incomplete { behind, failed })
            if behind.is_empty() && !failed.is_empty() =>
        {
            failed.into_iter().map(|(name, _)| name).collect()
        }
        Err(error) => panic!("{error}"),
    }
}
