//! A listener that keeps what the status does not: when each task ran, and why tasks failed.

use std::collections::BTreeMap;
use std::sync::Arc;

use flintbus::Listener;
use flintbus::eventlog::Record;
use flintbus::events::{Application, SparkEvent, Stage, TaskEnd, TaskEndReason, TaskInfo};
use foldhash::HashMap;

use super::text::{headline, shorten};

/// Stack traces are long, so only the first kinds of failure keep theirs.
const TRACES_KEPT: usize = 200;
const TRACE_CHARS: usize = 6000;

/// A stage's id and attempt.
pub type StageKey = (i64, i64);

#[derive(Clone, Copy, PartialEq)]
pub enum Outcome {
    Succeeded,
    Failed,
    Killed,
    Running,
}

#[derive(Clone, Copy)]
pub struct Run {
    pub launch: i64,
    pub millis: u32,
    /// An index into `Tasks::executors`.
    pub executor: u32,
    /// Input and shuffle together. Only ratios matter, and there are many runs.
    pub bytes_read: f32,
    pub outcome: Outcome,
}

/// The attempts of one stage that failed for one reason.
pub struct Failure {
    pub stage: StageKey,
    /// That of the first attempt; the others may differ in their numbers.
    pub reason: String,
    pub attempts: u64,
    pub first_task: i64,
    pub first_executor: Arc<str>,
    pub trace: String,
}

/// The minimum, quartiles and maximum of the times of a stage's successful tasks.
#[derive(Clone, Copy)]
pub struct Spread {
    pub millis: [i64; 5],
    pub tasks: usize,
    pub slowest: Run,
    pub median_bytes_read: f32,
}

#[derive(Default)]
pub struct Tasks {
    pub runs: BTreeMap<StageKey, Vec<Run>>,
    failures: BTreeMap<(StageKey, String), Failure>,
    pub executors: Vec<Arc<str>>,
    spreads: HashMap<StageKey, Spread>,
    executor_indices: HashMap<Arc<str>, u32>,
    running: HashMap<i64, (StageKey, Run)>,
}

impl Tasks {
    pub fn of(&self, stage: &Stage) -> &[Run] {
        self.runs
            .get(&(stage.stage_id, stage.attempt_id))
            .map_or(&[], Vec::as_slice)
    }

    pub fn spread(&self, stage: &Stage) -> Option<&Spread> {
        self.spreads.get(&(stage.stage_id, stage.attempt_id))
    }

    /// The failures, the most frequent first.
    pub fn failures(&self) -> Vec<&Failure> {
        let mut all = Vec::from_iter(self.failures.values());
        all.sort_by_key(|failure| std::cmp::Reverse(failure.attempts));
        all
    }

    /// Adds the tasks that never ended, as running until the last event, and works out the spreads.
    pub fn finish(&mut self, application: &Application) {
        let now = application.last_event_time.unwrap_or_default().0;
        for (stage, run) in BTreeMap::from_iter(self.running.drain()).into_values() {
            let millis = clamp(now.saturating_sub(run.launch));
            self.runs
                .entry(stage)
                .or_default()
                .push(Run { millis, ..run });
        }
        self.spreads = self
            .runs
            .iter()
            .filter_map(|(stage, runs)| Some((*stage, spread(runs)?)))
            .collect();
    }

    fn run(&mut self, task: &TaskInfo, outcome: Outcome) -> Run {
        let executor = self
            .executor_indices
            .get(&task.executor_id)
            .copied()
            .unwrap_or_else(|| {
                let index = self.executors.len() as u32;
                self.executors.push(task.executor_id.clone());
                self.executor_indices
                    .insert(task.executor_id.clone(), index);
                index
            });
        Run {
            launch: task.launch_time,
            millis: clamp(task.duration()),
            executor,
            bytes_read: 0.0,
            outcome,
        }
    }

    fn end(&mut self, end: &TaskEnd) {
        let stage = (end.stage_id, end.stage_attempt_id);
        let outcome = match &end.reason {
            TaskEndReason::Success => Outcome::Succeeded,
            reason if reason.is_failure() => Outcome::Failed,
            _ => Outcome::Killed,
        };
        if outcome == Outcome::Failed {
            self.count_failure(stage, end);
        }
        // It repeats a run that has already ended.
        if end.reason == TaskEndReason::Resubmitted {
            return;
        }
        self.running.remove(&end.task_info.task_id);
        let mut run = self.run(&end.task_info, outcome);
        if let Some(metrics) = &end.task_metrics {
            let shuffle = &metrics.shuffle_read;
            let read = [
                metrics.input.bytes_read,
                shuffle.local_bytes_read,
                shuffle.remote_bytes_read,
            ];
            run.bytes_read = read.iter().map(|&bytes| bytes as f32).sum();
        }
        self.runs.entry(stage).or_default().push(run);
    }

    fn count_failure(&mut self, stage: StageKey, end: &TaskEnd) {
        let reason = end.reason.to_string();
        let trace = match &end.reason {
            _ if self.failures.len() >= TRACES_KEPT => "",
            TaskEndReason::ExceptionFailure(error) if !error.full_stack_trace.is_empty() => {
                &error.full_stack_trace
            }
            _ => &reason,
        };
        let headline = headline(&reason);
        // Ids, sizes and addresses differ from one attempt to the next.
        let words = headline.split(|c: char| !c.is_alphanumeric());
        let kind = words
            .filter(|word| !word.starts_with(|c: char| c.is_ascii_digit()))
            .collect();
        let failure = self
            .failures
            .entry((stage, kind))
            .or_insert_with(|| Failure {
                stage,
                reason: headline,
                attempts: 0,
                first_task: end.task_info.task_id,
                first_executor: end.task_info.executor_id.clone(),
                trace: shorten(trace, TRACE_CHARS),
            });
        failure.attempts += 1;
    }
}

impl Listener<Record> for Tasks {
    fn on_event(&mut self, record: &Record) {
        match record.event() {
            SparkEvent::TaskStart(start) => {
                let run = self.run(&start.task_info, Outcome::Running);
                self.running.insert(
                    start.task_info.task_id,
                    ((start.stage_id, start.stage_attempt_id), run),
                );
            }
            SparkEvent::TaskEnd(end) => self.end(end),
            _ => {}
        }
    }
}

fn clamp(millis: i64) -> u32 {
    millis.max(0).try_into().unwrap_or(u32::MAX)
}

fn spread(runs: &[Run]) -> Option<Spread> {
    let mut runs = Vec::from_iter(runs.iter().filter(|run| run.outcome == Outcome::Succeeded));
    let last = runs.len().checked_sub(1)?;
    let (_, median, _) =
        runs.select_nth_unstable_by(last / 2, |a, b| a.bytes_read.total_cmp(&b.bytes_read));
    let median_bytes_read = median.bytes_read;
    runs.sort_unstable_by_key(|run| (run.millis, run.launch));
    Some(Spread {
        // The ranks are those of Spark's own task summary.
        millis: [0, 1, 2, 3, 4]
            .map(|quarter| runs[(runs.len() * quarter / 4).min(last)].millis.into()),
        tasks: runs.len(),
        slowest: *runs[last],
        median_bytes_read,
    })
}
