//! flintbus beside its peers. `docs/performance.md` has the method; `--help` has the options.

mod cores;
mod disruptor_peer;
mod entrants;
#[path = "../../src/harness/mod.rs"]
mod harness;
mod limits;
mod pools;
mod single_producer;
mod spark;
mod stages;
mod tables;
mod tasks;
mod threads;

use std::fs;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use clap::{Parser, ValueEnum};

use entrants::{Entrant, everyone, interleave};
use harness::contestant::Error;
use harness::load::{Load, cores};
use harness::{plot, round};
use stages::Stages;
use tables::Throughput;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

type Event = [u64; 4];

const SHAPES: [Load; 5] = [
    Load::shape(1, 1),
    Load::shape(1, 4),
    Load::shape(2, 1),
    Load::shape(4, 4),
    Load::shape(1, 16),
];

#[derive(Clone, Copy, ValueEnum)]
enum Case {
    /// Single posts of 32-byte events, with a capacity of 16,384
    Single,
    /// One poster, against single-producer rings
    Sole,
    /// Batches of 64
    Batch,
    /// 256-byte events
    Large,
    /// `String` events
    String,
    /// `Arc` events
    Arc,
    /// A capacity of 64
    Tiny,
    /// A capacity of 1,024
    Small,
    /// 8 producers for 1 listener, and 32 for 4
    Crowd,
    /// Tasks on tokio, with 4 and with 1,000 receivers
    Async,
    /// Beside a dropping listener that is stuck
    Stuck,
    /// A pipeline of three listeners: with a shared handle, and then with one poster
    Pipeline,
    /// A diamond of three listeners: with a shared handle, and then with one poster
    Diamond,
    /// A pool of 4 workers
    Pool,
    /// Latency at paced rates, from the time an event was due
    Latency,
    /// CPU time and latency at paced rates and in bursts, with 1 and 8 listeners
    Paced,
    /// What the machine can do at all, with no bus
    Limits,
    /// Against Spark's LiveListenerBus; needs Java and SPARK_HOME, and runs only if named
    Spark,
}

#[derive(Parser)]
struct Args {
    /// What to measure [default: all but spark]
    cases: Vec<Case>,
    /// Rounds for each contestant and shape
    #[arg(long, default_value_t = 15, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: u16,
    /// Only these libraries beside flintbus
    #[arg(long, value_delimiter = ',')]
    against: Vec<String>,
    /// A directory for the plots
    #[arg(long)]
    plots: Option<PathBuf>,
    /// Cargo passes this
    #[arg(long, hide = true)]
    bench: bool,
}

impl Args {
    fn chosen(&self, mut entrants: Vec<Entrant>) -> Vec<Entrant> {
        let named = |entrant: &Entrant| {
            self.against
                .iter()
                .any(|name| entrant.library.starts_with(name))
        };
        entrants.retain(|entrant| {
            self.against.is_empty() || entrant.library.starts_with("flintbus") || named(entrant)
        });
        entrants
    }

    fn throughput(&self, entrants: Vec<Entrant>, loads: &[Load]) -> Result<Throughput, Error> {
        let (entrants, mut table) = (self.chosen(entrants), Throughput::default());
        for load in loads {
            table.add(
                load,
                cores::distance(),
                &interleave(
                    &entrants,
                    load,
                    self.rounds.into(),
                    Duration::from_millis(30),
                )?,
            );
        }
        table.print();
        Ok(table)
    }

    fn latency(&self) -> Result<(), Error> {
        let entrants = self.chosen(entrants::paced::<Event>(true));
        tables::print_latency_header();
        for (rate, millis) in [(1e3, 400), (1e5, 100), (1e6, 50)] {
            let load = Load {
                rate: Some(rate),
                ..SHAPES[0]
            };
            let mut totals = Vec::new();
            for (entrant, outcomes) in interleave(
                &entrants,
                &load,
                self.rounds.into(),
                Duration::from_millis(millis),
            )? {
                tables::print_latency(&load, entrant, &outcomes);
                let total = outcomes
                    .into_iter()
                    .map(|outcome| outcome.latency)
                    .fold(None, round::merge);
                totals.extend(total.map(|total| (entrant.library, total)));
            }
            if rate == 1e5 {
                let series: Vec<_> = totals.iter().map(|(name, total)| (*name, total)).collect();
                self.save(
                    "latency.svg",
                    &plot::latency("Latency at 100,000 events a second", &series)?,
                )?;
            }
        }
        Ok(())
    }

    fn paced(&self) -> Result<(), Error> {
        let entrants = entrants::paced::<Event>(false);
        tables::print_latency_header();
        for listeners in [1, 8] {
            for (rate, burst) in [
                (1e3, 1),
                (1e4, 1),
                (5e4, 1),
                (2e5, 1),
                (1e6, 1),
                (2e4, 20),
                (1e5, 100),
            ] {
                let load = Load {
                    rate: Some(rate),
                    burst,
                    ..Load::shape(1, listeners)
                };
                for (entrant, outcomes) in interleave(
                    &entrants,
                    &load,
                    self.rounds.into(),
                    Duration::from_millis(60),
                )? {
                    tables::print_latency(&load, entrant, &outcomes);
                }
            }
        }
        Ok(())
    }

    fn stages(&self, stages: Stages) -> Result<(), Error> {
        for sole in [false, true] {
            self.throughput(
                stages::entrants::<Event>(stages, sole),
                &[Load::shape(1, 3)],
            )?;
            println!();
        }
        Ok(())
    }

    fn save(&self, name: &str, svg: &str) -> Result<(), Error> {
        Ok(self
            .plots
            .iter()
            .try_for_each(|directory| fs::write(directory.join(name), svg))?)
    }

    fn run(&self, case: Case) -> Result<(), Error> {
        let with_capacity = |capacity| SHAPES.map(|load| Load { capacity, ..load });
        let (entrants, loads): (_, &[Load]) = match case {
            Case::Single => {
                let table = self.throughput(everyone::<Event>(), &SHAPES)?;
                return self.save(
                    "throughput.svg",
                    &table.plot("Single posts of 32-byte events, nothing dropped")?,
                );
            }
            Case::Latency => return self.latency(),
            Case::Limits => {
                limits::print(self.rounds.into());
                return Ok(());
            }
            Case::Paced => return self.paced(),
            Case::Sole => (
                entrants::single_producer::<Event>(),
                &[SHAPES[0], SHAPES[1], SHAPES[4]],
            ),
            Case::Pipeline => return self.stages(Stages::Pipeline),
            Case::Diamond => return self.stages(Stages::Diamond),
            Case::Pool => (pools::entrants::<Event>(), &[SHAPES[1]]),
            Case::Batch => (
                entrants::rings::<Event>(),
                &SHAPES.map(|load| Load { batch: 64, ..load }),
            ),
            Case::Large => (everyone::<[u64; 32]>(), &SHAPES),
            Case::String => (everyone::<String>(), &SHAPES),
            Case::Arc => (everyone::<Arc<Event>>(), &SHAPES),
            Case::Tiny => (everyone::<Event>(), &with_capacity(64)),
            Case::Small => (everyone::<Event>(), &with_capacity(1024)),
            Case::Crowd => (
                everyone::<Event>(),
                &[Load::shape(8, 1), Load::shape(32, 4)],
            ),
            Case::Async => (
                entrants::on_tokio::<Event>(),
                &[Load::shape(1, 4), Load::shape(1, 1000)],
            ),
            Case::Stuck => (entrants::beside_a_stuck_listener::<Event>(), &SHAPES),
            Case::Spark => (
                vec![entrants::flintbus::<Event>(), spark::entrant()?],
                &SHAPES,
            ),
        };
        self.throughput(entrants, loads).map(drop)
    }
}

fn main() -> Result<(), Error> {
    let args = Args::parse();
    let all_but_spark = || {
        Case::value_variants()
            .iter()
            .copied()
            .filter(|case| !matches!(case, Case::Spark))
    };
    let cases = if args.cases.is_empty() {
        all_but_spark().collect()
    } else {
        args.cases.clone()
    };
    println!(
        "Million events a second: the median of {} rounds (and the quartiles), in the best set-up.",
        args.rounds
    );
    println!(
        "† marks more threads than the {} cores. The last column is a geometric mean.",
        cores()
    );
    for case in cases {
        println!(
            "\n### {}\n",
            case.to_possible_value()
                .and_then(|value| value.get_help().cloned())
                .unwrap_or_default()
        );
        args.run(case)?;
    }
    Ok(())
}
