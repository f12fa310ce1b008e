//! What standard error shows while a log is being read.

use std::time::Duration;

use flintbus::eventlog::ReadHandle;
use flintbus::events::{JobResult, SparkEvent, Timestamp};
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressStyle};

use super::text::{headline, plural, printable};

/// A replay that ends sooner shows no bar.
const DELAY: Duration = Duration::from_millis(200);

/// A progress bar, drawn only on a terminal and cleared when it is dropped.
pub struct Bar {
    bar: ProgressBar,
    reader: ReadHandle,
    wanted: bool,
}

impl Bar {
    pub fn new(reader: ReadHandle, size: Option<u64>, wanted: bool) -> Self {
        let template = match size {
            Some(_) => "reading {wide_bar} {bytes}/{total_bytes} {eta}",
            None => "reading {spinner} {bytes}",
        };
        let bar = ProgressBar::with_draw_target(size, ProgressDrawTarget::hidden())
            .with_style(ProgressStyle::with_template(template).expect("the templates are valid"))
            .with_finish(ProgressFinish::AndClear);
        Self {
            bar,
            reader,
            wanted,
        }
    }

    pub fn update(&self) {
        if self.wanted && self.bar.is_hidden() && self.bar.elapsed() > DELAY {
            self.bar.set_draw_target(ProgressDrawTarget::stderr());
        }
        self.bar.set_position(self.reader.bytes_read());
    }

    pub fn warn(&self, message: &str) {
        self.bar.suspend(|| eprintln!("warning: {message}"));
    }
}

/// Prints a line for each milestone of an application that is being followed.
pub fn announce(event: &SparkEvent) {
    let (time, what) = match event {
        SparkEvent::ApplicationStart(start) => (
            start.timestamp,
            format!("application started: {}", start.app_name),
        ),
        SparkEvent::ApplicationEnd(end) => (end.timestamp, "application ended".into()),
        SparkEvent::JobStart(start) => {
            let stages = plural(start.stage_ids.len(), "stage");
            (
                start.submission_time,
                format!("job {} started, with {stages}", start.job_id),
            )
        }
        SparkEvent::JobEnd(end) => match &end.result {
            JobResult::JobSucceeded => {
                (end.completion_time, format!("job {} succeeded", end.job_id))
            }
            JobResult::JobFailed { exception } => (
                end.completion_time,
                format!(
                    "job {} failed: {}",
                    end.job_id,
                    headline(&exception.message)
                ),
            ),
        },
        SparkEvent::StageCompleted(completed) => {
            let stage = &completed.stage_info;
            let outcome = if stage.failure_reason.is_some() {
                "failed"
            } else {
                "completed"
            };
            (
                stage.completion_time.unwrap_or(0),
                format!("stage {} {outcome}: {}", stage.stage_id, stage.name),
            )
        }
        SparkEvent::ExecutorRemoved(removed) => (
            removed.timestamp,
            format!(
                "executor {} removed: {}",
                removed.executor_id,
                headline(&removed.reason)
            ),
        ),
        _ => return,
    };
    eprintln!("{}  {}", Timestamp(time), printable(&what));
}
