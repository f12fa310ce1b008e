//! The data that the page's script draws.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use flintbus::events::{AppStatus, Timestamp};
use serde::Serialize;

use super::findings::usage;
use super::overview::Timed;
use super::tasks::{Run, Tasks};
use super::text::{job_title, shorten, stage_label};

/// Times are milliseconds since the origin.
#[derive(Serialize)]
pub struct Timeline {
    #[serde(skip)]
    pub origin: i64,
    length: i64,
    jobs: Vec<Bar>,
    stages: Vec<Bar>,
    executors: Vec<Track>,
}

#[derive(Serialize)]
struct Bar {
    start: i64,
    end: i64,
    lane: usize,
    status: &'static str,
    label: String,
    name: String,
}

#[derive(Serialize)]
struct Track {
    id: String,
    start: i64,
    end: i64,
    slots: i64,
    removed: bool,
    /// Four numbers for each task: the time since the previous task of the lane ended, its length,
    /// its place in `stages` (-1 for none) and its outcome.
    lanes: Vec<Vec<i64>>,
}

/// Puts spans, given in the order of their starts, in the lowest lane that is free.
#[derive(Default)]
struct Lanes {
    busy: BinaryHeap<Reverse<(i64, usize)>>,
    free: BinaryHeap<Reverse<usize>>,
}

impl Lanes {
    /// With `most` lanes in use, it takes the one that is free soonest: the driver notes a task's end
    /// only after it has launched the next one in that slot.
    fn place(&mut self, start: i64, end: i64, most: usize) -> usize {
        while let Some(&Reverse((_, lane))) = self
            .busy
            .peek()
            .filter(|next| next.0.0 <= start || self.busy.len() >= most)
        {
            self.busy.pop();
            self.free.push(Reverse(lane));
        }
        let lane = self.free.pop().map_or(self.busy.len(), |lane| lane.0);
        self.busy.push(Reverse((end, lane)));
        lane
    }
}

impl Timeline {
    pub fn new(status: &AppStatus, tasks: &Tasks) -> Self {
        let application = status.application();
        let first_launch = || {
            tasks
                .runs
                .values()
                .flatten()
                .map(|run| Timestamp(run.launch))
                .min()
        };
        let origin = application
            .start_time
            .or_else(first_launch)
            .unwrap_or_default()
            .0;
        let since = |time: i64| time.saturating_sub(origin).max(0);
        let length = since(application.last_event_time.unwrap_or_default().0);
        let bar = |(start, end), status, label, name: &str| Bar {
            start: since(start),
            end: since(end),
            lane: 0,
            status,
            label,
            name: shorten(name, 120),
        };

        let mut jobs = Vec::from_iter(status.jobs().rev().filter_map(|job| {
            Some(bar(
                job.span(status)?,
                job.status.name(),
                format!("Job {}", job.job_id),
                &job_title(job),
            ))
        }));
        let mut places = foldhash::HashMap::default();
        let mut stages = Vec::new();
        for stage in status.stage_runs() {
            if let Some(span) = stage.span(status) {
                places.insert((stage.stage_id, stage.attempt_id), stages.len() as i64);
                stages.push(bar(
                    span,
                    stage.status.name(),
                    stage_label(stage),
                    &stage.name,
                ));
            }
        }
        arrange(&mut jobs);
        arrange(&mut stages);

        let mut runs = foldhash::HashMap::<&str, Vec<(&Run, i64)>>::default();
        for (stage, of_stage) in &tasks.runs {
            let place = places.get(stage).copied().unwrap_or(-1);
            for run in of_stage {
                runs.entry(&tasks.executors[run.executor as usize])
                    .or_default()
                    .push((run, place));
            }
        }
        let mut executors =
            Vec::from_iter(usage(status, tasks).into_iter().map(|(executor, _)| Track {
                id: executor.id.to_string(),
                start: since(executor.add_time.0),
                end: executor.remove_time.map_or(length, |time| since(time.0)),
                slots: executor.max_tasks,
                removed: executor.remove_time.is_some(),
                lanes: task_lanes(
                    runs.remove(&*executor.id).unwrap_or_default(),
                    executor.max_tasks,
                    since,
                ),
            }));
        // Old or damaged logs have tasks on executors that they never announce.
        executors.extend(tasks.executors.iter().filter_map(|id| {
            let lanes = task_lanes(runs.remove(&**id)?, 0, since);
            Some(Track {
                id: id.to_string(),
                start: 0,
                end: length,
                slots: 0,
                removed: false,
                lanes,
            })
        }));
        executors.retain(|track| track.slots > 0 || !track.lanes.is_empty());
        Self {
            origin,
            length,
            jobs,
            stages,
            executors,
        }
    }
}

fn arrange(bars: &mut [Bar]) {
    let mut by_start = Vec::from_iter(bars);
    by_start.sort_by_key(|bar| bar.start);
    let mut lanes = Lanes::default();
    for bar in by_start {
        bar.lane = lanes.place(bar.start, bar.end, usize::MAX);
    }
}

fn task_lanes(mut runs: Vec<(&Run, i64)>, slots: i64, since: impl Fn(i64) -> i64) -> Vec<Vec<i64>> {
    let most_lanes = if slots > 0 {
        slots as usize
    } else {
        usize::MAX
    };
    runs.sort_by_key(|(run, _)| run.launch);
    let mut lanes = Lanes::default();
    let mut filled = Vec::<(i64, Vec<i64>)>::new();
    for (run, stage) in runs {
        let start = since(run.launch);
        let end = start.saturating_add(run.millis.into());
        let lane = lanes.place(start, end, most_lanes);
        if lane == filled.len() {
            filled.push((0, Vec::new()));
        }
        let (previous_end, numbers) = &mut filled[lane];
        numbers.extend([
            start - *previous_end,
            run.millis.into(),
            stage,
            run.outcome as i64,
        ]);
        *previous_end = end;
    }
    filled.into_iter().map(|(_, numbers)| numbers).collect()
}
