//! Where an application's time went.

use std::cmp::Reverse;

use flintbus::events::{AppStatus, Executor, Stage};

use super::tasks::{Outcome, Run, Tasks};
use super::text::{bytes, duration, percent, plural, stage_label};

const SHOWN_OF_EACH_KIND: usize = 3;
/// A loss of less time is not worth anyone's attention.
const NOTABLE_MILLIS: i64 = 1000;
const SKEW_RATIO: i64 = 3;
const GC_PERCENT: i64 = 10;
const IDLE_PERCENT: i64 = 50;
const IDLE_MILLIS: i64 = 10_000;

pub struct Finding {
    pub kind: &'static str,
    /// The worst cases first.
    pub cases: Vec<String>,
}

/// How bad a case is, in a unit of its kind, and its sentence.
type Case = (i64, String);

pub fn find(status: &AppStatus, tasks: &Tasks) -> Vec<Finding> {
    let in_stages = |check: fn(&Stage, &Tasks) -> Option<Case>| {
        let cases = status.stage_runs().filter_map(|stage| {
            let (weight, what) = check(stage, tasks)?;
            Some((weight, format!("{}: {what}.", stage_label(stage))))
        });
        cases.collect()
    };
    [
        finding("Skew", "stage", in_stages(skew)),
        finding("Spill", "stage", in_stages(spill)),
        finding("GC", "stage", in_stages(gc)),
        finding("Retries", "stage", in_stages(retries)),
        finding("Idle executors", "executor", idle_executors(status, tasks)),
    ]
    .into_iter()
    .filter(|finding| !finding.cases.is_empty())
    .collect()
}

fn finding(kind: &'static str, subject: &str, mut cases: Vec<Case>) -> Finding {
    cases.sort_by_key(|(weight, _)| Reverse(*weight));
    let left_out = cases.len().saturating_sub(SHOWN_OF_EACH_KIND);
    let more =
        (left_out > 0).then(|| format!("And {}.", plural(left_out, &format!("more {subject}"))));
    let shown = cases
        .into_iter()
        .take(SHOWN_OF_EACH_KIND)
        .map(|(_, sentence)| sentence);
    Finding {
        kind,
        cases: shown.chain(more).collect(),
    }
}

fn skew(stage: &Stage, tasks: &Tasks) -> Option<Case> {
    let spread = tasks.spread(stage)?;
    let [_, _, median, _, slowest] = spread.millis;
    if slowest < SKEW_RATIO * median || slowest - median < NOTABLE_MILLIS {
        return None;
    }
    let mut what = format!(
        "its slowest task took {}, {:.1}x the median of {} over {}",
        duration(slowest),
        slowest as f64 / median.max(1) as f64,
        duration(median),
        plural(spread.tasks, "task")
    );
    if spread.slowest.bytes_read > 0.0 {
        let (most, usual) = (
            spread.slowest.bytes_read as i64,
            spread.median_bytes_read as i64,
        );
        what += &format!(
            "; it read {} against a median of {}",
            bytes(most),
            bytes(usual)
        );
    }
    Some((slowest - median, what))
}

fn spill(stage: &Stage, _: &Tasks) -> Option<Case> {
    let (disk, memory) = (
        stage.totals.disk_bytes_spilled,
        stage.totals.memory_bytes_spilled,
    );
    let what = || {
        format!(
            "spilled {} from memory, which took {} on disk",
            bytes(memory),
            bytes(disk)
        )
    };
    (disk > 0 || memory > 0).then(|| (disk.max(memory), what()))
}

fn gc(stage: &Stage, tasks: &Tasks) -> Option<Case> {
    let gc = stage.totals.jvm_gc_time;
    // Not the run time, which leaves out a collection that hits while a task is being unpacked.
    let ended = tasks
        .of(stage)
        .iter()
        .filter(|run| run.outcome != Outcome::Running);
    let all = task_time(ended);
    let what = || {
        format!(
            "garbage collection took {}, {} of its tasks' {}",
            duration(gc),
            percent(gc, all),
            duration(all)
        )
    };
    (gc >= NOTABLE_MILLIS && gc >= all * GC_PERCENT / 100).then(|| (gc, what()))
}

fn task_time<'a>(runs: impl Iterator<Item = &'a Run>) -> i64 {
    runs.map(|run| i64::from(run.millis)).sum()
}

fn retries(stage: &Stage, tasks: &Tasks) -> Option<Case> {
    let runs = tasks.of(stage).iter();
    if stage.tasks.failed > 0 {
        let lost = task_time(runs.filter(|run| run.outcome == Outcome::Failed));
        let failed = plural(stage.tasks.failed, "task attempt");
        Some((
            lost,
            format!(
                "{failed} failed, which cost {} of task time",
                duration(lost)
            ),
        ))
    } else if stage.attempt_id > 0 {
        let lost = task_time(runs);
        let again = plural(stage.num_tasks, "task");
        Some((
            lost,
            format!(
                "ran {again} again, which cost {} of task time",
                duration(lost)
            ),
        ))
    } else {
        None
    }
}

/// How well an executor was used.
pub struct Usage {
    pub lifetime: i64,
    /// Its lifetime times the tasks that it can run at once.
    pub offered: i64,
    pub busy: i64,
}

/// Every executor, in the order of their numbers.
pub fn usage(status: &AppStatus, tasks: &Tasks) -> Vec<(Executor, Usage)> {
    let mut busy = vec![0_i64; tasks.executors.len()];
    for run in tasks.runs.values().flatten() {
        busy[run.executor as usize] += i64::from(run.millis);
    }
    let busy = foldhash::HashMap::from_iter(tasks.executors.iter().zip(busy));
    let mut executors = status.executors();
    executors.sort_by_key(|executor| executor.id.len());
    let with_usage = executors.into_iter().map(|executor| {
        let end = executor
            .remove_time
            .or(status.application().last_event_time)
            .unwrap_or_default();
        let lifetime = end.0.saturating_sub(executor.add_time.0).max(0);
        let offered = lifetime.saturating_mul(executor.max_tasks.max(0));
        let busy = busy.get(&executor.id).copied().unwrap_or(0);
        (
            executor,
            Usage {
                lifetime,
                offered,
                busy,
            },
        )
    });
    with_usage.collect()
}

fn idle_executors(status: &AppStatus, tasks: &Tasks) -> Vec<Case> {
    let cases = usage(status, tasks).into_iter().filter_map(
        |(
            executor,
            Usage {
                lifetime,
                offered,
                busy,
            },
        )| {
            let idle = offered - busy;
            let what = || {
                format!(
                    "Executor {}: idle for {} of its {} with {}; it ran {}.",
                    executor.id,
                    percent(idle, offered),
                    duration(lifetime),
                    plural(executor.max_tasks, "task slot"),
                    plural(executor.total_tasks, "task")
                )
            };
            (lifetime >= IDLE_MILLIS && idle > offered / (100 / IDLE_PERCENT))
                .then(|| (idle, what()))
        },
    );
    cases.collect()
}
