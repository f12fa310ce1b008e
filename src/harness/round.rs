//! One timed round, and the check that every listener got every event.

use std::cmp::min_by_key;
use std::io;
use std::ops::Range;
use std::sync::mpsc::{self, Receiver};
use std::sync::{Barrier, Mutex, OnceLock};
use std::thread;
use std::time::{Duration, Instant};

use hdrhistogram::Histogram;

use super::contestant::{Contestant, Error, Poster, Running};
use super::cpu;
use super::load::Load;
use super::pacer::Pacer;
use super::payload::Payload;
use super::sink::{Counter, Receipt, Sink, Timer};

/// Time for every thread to get going before the first paced event is due.
const HEAD_START: Duration = Duration::from_millis(5);

pub struct Outcome {
    pub events: u64,
    /// From the first post until every listener has finished.
    pub elapsed: Duration,
    /// Summed over the listeners.
    pub dropped: u64,
    /// All listeners' latencies in nanoseconds, if the round was paced.
    pub latency: Option<Histogram<u64>>,
    /// The mean CPU time of a listener's thread, if the round was paced.
    pub listener_cpu: Duration,
    /// The CPU time of all threads. In a paced round the producers' counts only while they post.
    pub cpu: Duration,
}

impl Outcome {
    pub fn events_per_second(&self) -> f64 {
        self.events as f64 / self.elapsed.as_secs_f64()
    }

    pub fn cpu_nanos_per_event(&self) -> f64 {
        self.cpu.as_nanos() as f64 / self.events as f64
    }

    /// The share of a core that this much CPU time is, while a paced round's events came.
    pub fn share_of_a_core(&self, cpu: Duration) -> f64 {
        cpu.div_duration_f64(self.elapsed.saturating_sub(HEAD_START))
    }
}

/// Hands out a round's events and sinks, and checks the receipts.
pub struct Round {
    pub load: Load,
    each: u64,
    receipts: Mutex<Receiver<Receipt>>,
    /// The process's CPU time before the first post.
    cpu_before: OnceLock<Duration>,
}

/// What one producer did.
#[derive(Default)]
struct Produced {
    /// The sum of its values.
    checksum: u64,
    /// In a paced round, the CPU time that it spent in posts rather than waiting for them to be due.
    posting: Duration,
}

impl Round {
    /// A round of at least `events` events, and its listeners' sinks.
    pub fn new(load: &Load, events: u64) -> (Self, Vec<Counter>) {
        let (sender, receipts) = mpsc::channel();
        let each = events
            .div_ceil(load.producers as u64)
            .next_multiple_of(load.batch as u64);
        (
            Self {
                load: *load,
                each,
                receipts: Mutex::new(receipts),
                cpu_before: OnceLock::new(),
            },
            (0..load.listeners)
                .map(|_| Counter::new(sender.clone()))
                .collect(),
        )
    }

    /// Starts the round's clocks, and returns the time.
    pub fn begin(&self) -> Instant {
        self.cpu_before.get_or_init(cpu::of_process);
        Instant::now()
    }

    fn events(&self) -> u64 {
        self.each * self.load.producers as u64
    }

    /// The values that one producer posts in a round that is not paced.
    pub fn values(&self, producer: usize) -> Range<u64> {
        self.each * producer as u64..self.each * (producer as u64 + 1)
    }

    /// The checksum of all those values.
    pub fn checksum(&self) -> u64 {
        (u128::from(self.events()) * u128::from(self.events() - 1) / 2) as u64
    }

    /// Fails unless each listener got every event intact or, if it `may_drop`, was told of the rest.
    pub fn check(
        &self,
        checksum: u64,
        elapsed: Duration,
        may_drop: bool,
    ) -> Result<Outcome, Error> {
        let (events, receipts) = (
            self.events(),
            Vec::from_iter(self.receipts.lock().expect("only this takes it").try_iter()),
        );
        if receipts.len() != self.load.listeners {
            return Err(format!(
                "only {} of {} listeners finished",
                receipts.len(),
                self.load.listeners
            )
            .into());
        }
        let mut outcome = Outcome {
            events,
            elapsed,
            dropped: 0,
            latency: None,
            listener_cpu: Duration::ZERO,
            cpu: cpu::of_process() - *self.cpu_before.get().ok_or("the round never began")?,
        };
        for receipt in receipts {
            let missed = if may_drop { receipt.missed } else { 0 };
            if receipt.count + missed != events {
                return Err(format!(
                    "a listener accounts for {} of {events} events",
                    receipt.count + missed
                )
                .into());
            } else if missed == 0 && receipt.checksum != checksum {
                return Err(
                    "a listener got the right number of events, but the wrong checksum".into(),
                );
            }
            outcome.dropped += missed;
            outcome.listener_cpu += receipt.cpu / self.load.listeners as u32;
            outcome.latency = merge(outcome.latency, receipt.latency);
        }
        Ok(outcome)
    }

    /// Posts one producer's share.
    fn produce<P: Payload>(
        &self,
        poster: &mut impl Poster<P>,
        producer: usize,
        epoch: Instant,
        began: Instant,
    ) -> Produced {
        let (values, batch) = (self.values(producer), self.load.batch);
        let Some(rate) = self.load.rate else {
            if batch == 1 {
                values.for_each(|value| poster.post(value));
            } else {
                for first in values.step_by(batch) {
                    poster.post_batch((0..batch).map(|index| first + index as u64));
                }
            }
            return Produced {
                checksum: if producer == 0 { self.checksum() } else { 0 },
                ..Produced::default()
            };
        };
        // Due times are fixed beforehand, so a stall counts against every event that it delays.
        let (mut produced, crowded) =
            (Produced::default(), self.load.has_more_threads_than_cores());
        let burst = self.load.burst.next_multiple_of(batch) as u64;
        let turn = burst as f64 / rate;
        let mut pacer = Pacer::new(
            Duration::from_secs_f64(turn * self.load.producers as f64),
            crowded,
        );
        for (number, first) in (0..self.each).step_by(burst as usize).enumerate() {
            let turns = number * self.load.producers + producer;
            let due = began + HEAD_START + Duration::from_secs_f64(turns as f64 * turn);
            let (value, events) = (
                (due - epoch).as_nanos() as u64,
                burst.min(self.each - first),
            );
            produced.checksum = produced.checksum.wrapping_add(value.wrapping_mul(events));
            pacer.run_at(due, || match batch {
                1 => (0..events).for_each(|_| poster.post(value)),
                _ => (0..events)
                    .step_by(batch)
                    .for_each(|_| poster.post_batch((0..batch).map(|_| value))),
            });
        }
        produced.posting = pacer.cpu_time();
        produced
    }
}

pub fn merge(
    total: Option<Histogram<u64>>,
    more: Option<Histogram<u64>>,
) -> Option<Histogram<u64>> {
    total
        .into_iter()
        .chain(more)
        .reduce(|total, more| total + more)
}

/// Runs and checks a round of at least `events` events, whose listeners only count and sum.
pub fn run<P: Payload>(
    contestant: &impl Contestant<P>,
    load: &Load,
    events: u64,
) -> Result<Outcome, Error> {
    run_with(contestant, load, events, |counter, _| counter)
}

/// Like [`run`], but the listeners record a paced round's latency, and spend the load's `work`.
pub fn run_timed<P: Payload>(
    contestant: &impl Contestant<P>,
    load: &Load,
    events: u64,
) -> Result<Outcome, Error> {
    run_with(contestant, load, events, |counter, epoch| {
        Timer::new(counter, epoch, load.rate.is_some(), load.work)
    })
}

fn run_with<P: Payload, S: Sink>(
    contestant: &impl Contestant<P>,
    load: &Load,
    events: u64,
    sink: impl Fn(Counter, Instant) -> S,
) -> Result<Outcome, Error> {
    let ((round, counters), epoch) = (Round::new(load, events), Instant::now());
    let sinks = counters
        .into_iter()
        .map(|counter| sink(counter, epoch))
        .collect();
    let Running { posters, finish } = contestant.start(load, sinks)?;
    let (round, ready, began) = (&round, &Barrier::new(load.producers), &OnceLock::new());
    let all_spawned = &OnceLock::new();
    let produced: io::Result<(Vec<Produced>, Vec<_>)> = thread::scope(|scope| {
        let spawn = |(producer, mut poster)| {
            thread::Builder::new().spawn_scoped(scope, move || {
                // The barrier would never open if one of the other threads could not be started.
                let produced = if *all_spawned.wait() {
                    ready.wait();
                    let began = *began.get_or_init(|| round.begin());
                    round.produce(&mut poster, producer, epoch, began)
                } else {
                    Produced::default()
                };
                (produced, poster)
            })
        };
        let producers: io::Result<Vec<_>> = posters.into_iter().enumerate().map(spawn).collect();
        all_spawned.get_or_init(|| producers.is_ok());
        let results = producers?
            .into_iter()
            .map(|producer| producer.join().expect("a producer failed"));
        Ok(results.unzip())
    });
    // `finish` waits until the posters have been dropped, which happens here.
    let produced = produced.map(|(produced, _posters)| produced);
    finish();
    let produced =
        produced.map_err(|error| format!("cannot start a producer's thread: {error}"))?;
    let checksum = produced
        .iter()
        .map(|one| one.checksum)
        .fold(0, u64::wrapping_add);
    let mut outcome = round.check(checksum, began.wait().elapsed(), contestant.may_drop())?;
    if load.rate.is_some() {
        let posting: Duration = produced.iter().map(|one| one.posting).sum();
        outcome.cpu = posting + outcome.listener_cpu * load.listeners as u32;
    }
    Ok(outcome)
}

/// How many events make a round last about `length`, and the rate that this rests on. It is never so
/// few that the ring takes them all without a listener's help.
pub fn calibrate(
    load: &Load,
    length: Duration,
    mut run: impl FnMut(u64) -> Result<Outcome, Error>,
) -> Result<(u64, f64), Error> {
    if let Some(rate) = load.rate {
        return Ok((((rate * length.as_secs_f64()) as u64).max(1), rate));
    }
    let fewest = if load.work.is_zero() {
        2 * load.capacity as u64
    } else {
        1
    };
    let mut events = fewest;
    loop {
        let mut outcome = run(events)?;
        // One hiccup, such as the first touch of fresh memory, must not leave every round too short.
        if outcome.elapsed >= length / 4 {
            outcome = min_by_key(outcome, run(events)?, |outcome| outcome.elapsed);
        }
        if outcome.elapsed >= length / 4 {
            let rate = outcome.events_per_second();
            return Ok((fewest.max((rate * length.as_secs_f64()) as u64), rate));
        }
        events *= 4;
    }
}
