//! The thread that reads the ring for a pool, and lends the events to its workers.

use std::collections::VecDeque;
use std::task::Waker;

use super::queues::{ANY_WORKER, Done, NO_WORKER, Sender};
use crate::bus::attach::{Filter, KeyHash};
use crate::bus::backoff::Backoff;
use crate::bus::callback::contain;
use crate::bus::failure::Fault;
use crate::bus::pace::Pace;
use crate::bus::subscription::{FlushRequest, Subscription, Work};
use crate::bus::wait::{Step, block_on};

/// The longest run that is lent at once. Room returns to posters a run at a time.
const LONGEST_RUN: usize = 1024;
/// How many runs a pool without a key has on loan for each worker, so that none has to wait for one.
const RUNS_PER_WORKER: usize = 4;

#[derive(Default)]
struct OnLoan {
    runs: usize,
    events: u64,
    weight: u64,
    /// How many flushes the workers have yet to answer.
    flushes: usize,
}

pub(super) struct Dispatcher<'a, E> {
    subscription: &'a mut Subscription<E>,
    workers: &'a Sender<E>,
    filter: &'a mut Option<Filter<E>>,
    key: &'a mut Option<KeyHash<E>>,
    worker_count: usize,
    on_loan: OnLoan,
    /// Flushes that wait for earlier events to come back.
    flushes: VecDeque<FlushRequest>,
}

impl<'a, E> Dispatcher<'a, E> {
    pub(super) fn new(
        subscription: &'a mut Subscription<E>,
        workers: &'a Sender<E>,
        worker_count: usize,
        filter: &'a mut Option<Filter<E>>,
        key: &'a mut Option<KeyHash<E>>,
    ) -> Self {
        Self {
            subscription,
            workers,
            filter,
            key,
            worker_count,
            on_loan: OnLoan::default(),
            flushes: VecDeque::new(),
        }
    }

    pub(super) fn serve(mut self, pace: &mut Pace<E>) {
        let workers = self.workers;
        loop {
            self.take_back();
            match self.subscription.next() {
                Work::Events(_) if self.has_lent_enough() => self.wait_for_workers(pace),
                Work::Events(ready) => {
                    self.lend(ready);
                    if self.subscription.is_at_the_front() {
                        pace.tick();
                        pace.pause_in_stream(self.subscription, None);
                    }
                }
                Work::Gap(missed) => workers.send_gap(missed, self.key.is_some()),
                Work::Flush(request) => self.flushes.push_back(request),
                Work::Nothing => {
                    pace.tick();
                    pace.wait(self.subscription, None, || workers.has_results());
                }
                Work::End if self.on_loan.runs > 0 || !self.flushes.is_empty() => {
                    self.wait_for_workers(pace)
                }
                Work::End => break,
            }
        }
        self.send_flush(FlushRequest::LAST);
        while self.on_loan.flushes > 0 {
            self.wait_for_workers(pace);
            self.take_back();
        }
    }

    /// Events on loan cannot be lost any more, so a dropping pool must not take on its whole backlog.
    fn has_lent_enough(&self) -> bool {
        let (ring, on_loan) = (self.subscription.reader.ring(), &self.on_loan);
        let is_heavy = ring
            .budget()
            .is_some_and(|budget| on_loan.weight > budget / 2);
        // With a key it reads further ahead, so that one busy worker leaves the others something to do.
        let is_many = self.key.is_none() && on_loan.runs >= RUNS_PER_WORKER * self.worker_count;
        is_heavy || is_many || on_loan.events >= ring.capacity.max(self.worker_count as u64)
    }

    fn wait_for_workers(&mut self, pace: &mut Pace<E>) {
        let (reader, workers) = (&self.subscription.reader, self.workers);
        let step = |waker: Option<&Waker>| {
            waker.into_iter().for_each(|waker| reader.register(waker));
            if workers.has_results() || reader.consumer().cursor().has_control() {
                Step::Done(())
            } else {
                Step::Sleep
            }
        };
        let now = pace.tick();
        block_on(
            &mut if reader.stride() > 1 {
                Backoff::eager(now)
            } else {
                Backoff::none(now)
            },
            None,
            step,
        );
        if reader.consumer().cursor().has_control() {
            self.subscription.take_control();
        }
    }

    /// A run takes up room until its last event is done. If it were longer than a worker's share of the
    /// capacity, a few slow events could leave the other workers with nothing to do.
    fn longest_run(&self) -> usize {
        let capacity = self.subscription.reader.ring().capacity as usize;
        (capacity / self.worker_count).clamp(1, LONGEST_RUN)
    }

    fn lend(&mut self, ready: usize) {
        let reader = &self.subscription.reader;
        let count = ready.min(reader.stride()).min(self.longest_run());
        let weight = reader.weight();
        let is_assigned = self.filter.is_some() || self.key.is_some();
        let mut assign = |event: &E| match (
            self.filter.as_mut().is_none_or(|wanted| wanted(event)),
            &mut *self.key,
        ) {
            (false, _) => NO_WORKER,
            (true, None) => ANY_WORKER,
            (true, Some(key)) => (key(event) % self.worker_count as u64) as u16,
        };
        let assign_or_fail = |(sequence, event)| {
            contain(|| assign(event)).unwrap_or_else(|panic| {
                self.subscription
                    .fail(sequence..sequence + 1, Fault::Panic(panic));
                NO_WORKER
            })
        };
        let assigned = is_assigned.then(|| {
            (reader.position()..)
                .zip(reader.events(count))
                .map(assign_or_fail)
                .collect()
        });
        self.workers.send_run(
            self.subscription.reader.lend(count),
            assigned,
            weight,
            self.key.is_some(),
        );
        self.on_loan.runs += 1;
        self.on_loan.events += count as u64;
        self.on_loan.weight += weight;
    }

    /// Takes back what the workers are done with, and passes on the flushes that were waiting for it.
    fn take_back(&mut self) {
        let (mut runs, mut delivered) = (Vec::new(), 0);
        while let Some(done) = self.workers.take_result() {
            match done {
                Done::Run {
                    run,
                    handled,
                    weight,
                } => {
                    self.on_loan.runs -= 1;
                    self.on_loan.events -= run.len() as u64;
                    self.on_loan.weight -= weight;
                    delivered += handled;
                    if handled < run.len() as u64 {
                        let reader = &self.subscription.reader;
                        reader
                            .consumer()
                            .status
                            .withhold(reader.ring(), run.sequences());
                    }
                    runs.push(run);
                }
                Done::Flush(request, error) => {
                    self.on_loan.flushes -= 1;
                    self.subscription.answer_flush(request, error);
                }
            }
        }
        if !runs.is_empty() {
            self.subscription.reader.take_back(runs, delivered);
        }
        if self.subscription.reader.is_abandoned() {
            self.workers.cancel();
        }
        let finished = self.subscription.reader.first_unfinished();
        let is_idle = self.on_loan.runs == 0;
        let is_due = |request: &&FlushRequest| is_idle || request.target <= finished;
        while let Some(&request) = self.flushes.front().filter(is_due) {
            self.flushes.pop_front();
            self.send_flush(request);
        }
    }

    fn send_flush(&mut self, request: FlushRequest) {
        self.on_loan.flushes += 1;
        self.workers.send_flush(request);
    }
}
