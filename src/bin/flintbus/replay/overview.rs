//! The figures and choices that the summary and the page share.

use std::cmp::Reverse;

use flintbus::events::{AppStatus, Job, JobStatus, Stage, StageStatus, Timestamp};

use super::playback::Replay;
use super::text::{breakdown, count, duration};

pub fn state(replay: &Replay) -> &'static str {
    if replay.is_partial() {
        "damaged"
    } else if replay.in_progress {
        "in progress"
    } else if replay.status.read().application().end_time.is_none() {
        "incomplete"
    } else {
        "finished"
    }
}

/// A figure about the whole application.
pub struct Total {
    pub name: &'static str,
    pub figure: String,
    pub detail: String,
}

pub fn totals(status: &AppStatus) -> [Total; 5] {
    let total = |name, (figure, detail)| Total {
        name,
        figure,
        detail,
    };
    let elapsed = status.application().elapsed();
    let between_jobs = elapsed
        .zip(time_in_jobs(status))
        .map(|(all, busy)| all.saturating_sub(busy));
    let between_jobs =
        between_jobs.map(|millis| format!("{} with no job running", duration(millis)));
    let unsubmitted = status
        .stages()
        .filter(|stage| matches!(stage.status, StageStatus::Pending | StageStatus::Skipped));
    let tasks = status
        .stage_runs()
        .map(|stage| &stage.tasks)
        .flat_map(|tasks| {
            [
                ("succeeded", tasks.completed),
                ("failed", tasks.failed),
                ("killed", tasks.killed),
                ("unfinished", tasks.active),
            ]
        });
    let executors = status
        .executors()
        .into_iter()
        .filter(|one| one.total_cores > 0 || one.total_tasks > 0);
    [
        total(
            "Duration",
            (
                elapsed.map_or("unknown".into(), duration),
                between_jobs.unwrap_or_default(),
            ),
        ),
        total(
            "Jobs",
            breakdown(status.jobs().map(|job| (job.status.name(), 1))),
        ),
        total(
            "Stages",
            breakdown(
                status
                    .stage_runs()
                    .chain(unsubmitted)
                    .map(|stage| (stage.status.name(), 1)),
            ),
        ),
        total("Tasks", breakdown(tasks)),
        total(
            "Executors",
            breakdown(executors.map(|one| {
                (
                    if one.remove_time.is_some() {
                        "removed"
                    } else {
                        "active"
                    },
                    1,
                )
            })),
        ),
    ]
}

/// The oldest versions of Spark log no times for jobs.
fn time_in_jobs(status: &AppStatus) -> Option<i64> {
    let mut spans: Vec<_> = status
        .jobs()
        .map(|job| job.span(status))
        .collect::<Option<_>>()?;
    spans.sort_unstable();
    let (mut covered, mut reached) = (0_i64, i64::MIN);
    for (start, end) in spans {
        covered = covered.saturating_add(end.saturating_sub(start.max(reached)).max(0));
        reached = reached.max(end);
    }
    Some(covered)
}

/// A job or a stage.
pub trait Timed {
    fn times(&self) -> (Option<Timestamp>, Option<Timestamp>);

    /// It failed, or never ended.
    fn went_wrong(&self) -> bool;

    /// From its start to its end, or to the last event if it has not ended.
    fn span(&self, status: &AppStatus) -> Option<(i64, i64)> {
        let (start, end) = self.times();
        Some((start?.0, end.or(status.application().last_event_time)?.0))
    }

    fn millis(&self, status: &AppStatus) -> Option<i64> {
        self.span(status)
            .map(|(start, end)| end.saturating_sub(start))
    }
}

impl Timed for Job {
    fn times(&self) -> (Option<Timestamp>, Option<Timestamp>) {
        (self.submission_time, self.completion_time)
    }

    fn went_wrong(&self) -> bool {
        self.status != JobStatus::Succeeded
    }
}

impl Timed for Stage {
    fn times(&self) -> (Option<Timestamp>, Option<Timestamp>) {
        (
            self.submission_time.or(self.first_task_launched_time),
            self.completion_time,
        )
    }

    fn went_wrong(&self) -> bool {
        self.status != StageStatus::Complete
    }
}

/// Up to `most` of them, the slowest first. Up to half of the places go to those that went wrong.
pub fn notable<'a, T: Timed>(
    all: impl Iterator<Item = &'a T>,
    most: usize,
    status: &AppStatus,
) -> Vec<&'a T> {
    let mut all = Vec::from_iter(all);
    all.sort_by_cached_key(|one| Reverse(one.millis(status)));
    let mut for_wrong = all
        .iter()
        .filter(|one| one.went_wrong())
        .count()
        .min(most / 2);
    let mut for_slow = most - for_wrong;
    all.retain(|one| {
        let places = if one.went_wrong() && for_wrong > 0 {
            &mut for_wrong
        } else {
            &mut for_slow
        };
        places.checked_sub(1).map(|left| *places = left).is_some()
    });
    all
}

/// What a table holds when it is not everything.
pub fn selection_note(shown: usize, all: usize) -> String {
    if shown < all {
        format!(
            "{} of {}: the slowest, and those that failed or never ended",
            count(shown),
            count(all)
        )
    } else {
        String::new()
    }
}
