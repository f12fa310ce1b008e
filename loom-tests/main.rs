//! Runs loom over the bus's shipped source, and reports how many executions each model has.

mod atomics;
#[allow(
    dead_code,
    unused_imports,
    clippy::wrong_self_convention,
    reason = "here the bus's interface is private, and the models do not use all of it"
)]
#[path = "../src/bus/mod.rs"]
mod bus;
mod models;
mod search;
mod support;
mod suspend;

use std::process::{self, ExitCode};
use std::sync::Mutex;
use std::time::Instant;
use std::{cell::Cell, env, panic, thread};

use models::Model;
use search::Search;

thread_local!(static RUNNING: Cell<&'static str> = const { Cell::new("") });

fn setting(name: &str) -> Option<usize> {
    let value = env::var(name).ok()?;
    Some(
        value
            .parse()
            .unwrap_or_else(|_| panic!("{name} is a number")),
    )
}

/// Returns how many executions there were.
fn explore(model: &Model, mut search: Search) -> u64 {
    RUNNING.set(model.name);
    // A model without preemptions arranges its threads itself.
    if search.preemptions > 0 {
        search.preemptions += setting("LOOM_DEEPER").unwrap_or(0);
    }
    search.stale_loads += setting("LOOM_STALER").unwrap_or(0);
    let began = Instant::now();
    let executions = search.explore(model.run);
    let all = if search.is_exhaustive { "(all)" } else { "" };
    let bounds = match search.is_scripted {
        true if search.preemptions == 0 => "scripted".to_owned(),
        _ => format!(
            "preemptions {} {all:5} stale loads {}",
            search.preemptions, search.stale_loads
        ),
    };
    println!(
        "{:<56} {bounds:33} {executions:>9} executions {:>6.1} s",
        model.name,
        began.elapsed().as_secs_f64()
    );
    executions
}

fn main() -> ExitCode {
    // The bus contains panics, loom's among them, so a finding has to end the process.
    panic::set_hook(Box::new(|panic| {
        println!("{} FAILED: {panic}", RUNNING.get());
        process::exit(1);
    }));
    let filters: Vec<_> = env::args().skip(1).collect();
    let wanted = |model: &&Model| {
        filters.is_empty() || filters.iter().any(|filter| model.name.contains(filter))
    };
    let chosen: Vec<_> = models::ALL.iter().filter(wanted).collect();
    let mut searches: Vec<_> = chosen
        .iter()
        .flat_map(|model| model.searches.iter().map(move |search| (model, *search)))
        .collect();
    if setting("LOOM_QUICK") == Some(1) {
        searches.retain(|(_, search)| search.preemptions == 1 || search.is_scripted);
        searches
            .iter_mut()
            .for_each(|(_, search)| search.is_exhaustive &= search.is_scripted);
    }
    // The quick ones come first, so that a fault shows early.
    searches.sort_by_key(|(_, search)| {
        (
            !search.is_scripted,
            search.preemptions > 1,
            search.preemptions == 0,
        )
    });
    let queue = Mutex::new(searches.into_iter());
    let next = || queue.lock().expect("a panic ends the process").next();
    let work = || -> u64 {
        std::iter::from_fn(next)
            .map(|(model, search)| explore(model, search))
            .sum()
    };
    let cores = thread::available_parallelism().map_or(1, usize::from);
    let executions: u64 = thread::scope(|scope| {
        let threads = Vec::from_iter((0..cores).map(|_| scope.spawn(work)));
        threads.into_iter().flat_map(|thread| thread.join()).sum()
    });
    println!(
        "loom: {} passed, 0 failed, {executions} executions",
        chosen.len()
    );
    if executions == 0 {
        ExitCode::FAILURE
    } else {
        ExitCode::SUCCESS
    }
}
