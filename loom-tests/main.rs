//! Runs loom over the bus's shipped source, and reports how many executions each model has.

#[allow(
    dead_code,
    unused_imports,
    reason = "the models do not use the whole interface"
)]
#[path = "../src/bus/mod.rs"]
mod bus;
mod models;
mod support;

use std::process::{self, ExitCode};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Instant;
use std::{cell::Cell, env, panic, thread};

pub struct Model {
    name: &'static str,
    /// How often loom may take the core from a thread that could go on.
    preemptions: usize,
    run: fn(),
}

thread_local!(static RUNNING: Cell<&'static str> = const { Cell::new("") });

fn explore(model: &Model, deeper: usize) {
    RUNNING.set(model.name);
    let mut loom = loom::model::Builder::new();
    loom.preemption_bound = Some(model.preemptions + deeper);
    loom.max_branches = 10_000;
    let (executions, began, run) = (Arc::new(AtomicU64::new(0)), Instant::now(), model.run);
    let counter = Arc::clone(&executions);
    loom.check(move || {
        counter.fetch_add(1, Relaxed);
        support::SPINS.set(0);
        run();
    });
    let (executions, bound, seconds) = (
        executions.load(Relaxed),
        model.preemptions + deeper,
        began.elapsed().as_secs_f64(),
    );
    println!(
        "{:<56} {executions:>10} executions, bound {bound}, {seconds:>6.1} s",
        model.name
    );
}

fn main() -> ExitCode {
    // The bus contains panics, loom's among them, so a finding has to end the process.
    panic::set_hook(Box::new(|panic| {
        println!("{} FAILED: {panic}", RUNNING.get());
        process::exit(1);
    }));
    let deeper =
        env::var("LOOM_DEEPER").map_or(0, |steps| steps.parse().expect("LOOM_DEEPER is a number"));
    let filters: Vec<_> = env::args().skip(1).collect();
    let wanted = |model: &&Model| {
        filters.is_empty() || filters.iter().any(|filter| model.name.contains(filter))
    };
    let chosen: Vec<_> = models::ALL.iter().filter(wanted).collect();
    let queue = Mutex::new(chosen.iter());
    let next = || queue.lock().expect("a panic ends the process").next();
    thread::scope(|scope| {
        for _ in 0..thread::available_parallelism().map_or(1, usize::from) {
            scope.spawn(|| std::iter::from_fn(next).for_each(|model| explore(model, deeper)));
        }
    });
    println!("loom: {} passed, 0 failed", chosen.len());
    if chosen.is_empty() {
        ExitCode::FAILURE
    } else {
        ExitCode::SUCCESS
    }
}
