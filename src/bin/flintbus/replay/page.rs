//! The report, as one page of HTML.

use std::borrow::Borrow;
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::Path;

use askama::Template;
use flintbus::eventlog::Redactor;
use flintbus::events::{AppStatus, Application, Executor, Job, Stage};

use super::findings::{self, Finding, Usage};
use super::overview::{self, Timed, Total, notable, selection_note};
use super::playback::Replay;
use super::tasks::{Failure, Spread};
use super::text;
use super::timeline::Timeline;

/// A browser lays out this many rows at once; the timeline has everything.
const ROWS_SHOWN: usize = 500;
const FAILURES_SHOWN: usize = 100;

#[derive(Template)]
#[template(path = "page.html")]
struct Page<'a> {
    replay: &'a Replay,
    status: &'a AppStatus,
    application: &'a Application,
    state: &'static str,
    notes: Vec<String>,
    totals: [Total; 5],
    findings: Vec<Finding>,
    timeline: String,
    origin: i64,
    stages: Vec<&'a Stage>,
    jobs: Vec<&'a Job>,
    executors: Vec<(Executor, Usage)>,
    executor_count: usize,
    failures: Vec<&'a Failure>,
    settings: Vec<(&'a str, &'a str)>,
}

impl Page<'_> {
    /// The start and end of a job or stage on the timeline, for a click on its row.
    fn zoom(&self, timed: &impl Timed) -> String {
        let since = |time: i64| time.saturating_sub(self.origin);
        timed
            .span(self.status)
            .map(|(start, end)| format!("{} {}", since(start), since(end)))
            .unwrap_or_default()
    }

    fn millis(&self, timed: &impl Timed) -> i64 {
        timed.millis(self.status).unwrap_or(0)
    }
}

/// A table cell that sorts by its number, and is empty for zero.
#[derive(Template)]
#[template(
    ext = "html",
    source = r#"<td class="figure" data-sort="{{ number }}">{{ text }}</td>"#
)]
struct Figure {
    number: i64,
    text: String,
}

impl askama::filters::HtmlSafe for Figure {}

fn figure(number: i64, format: fn(i64) -> String) -> Figure {
    Figure {
        number,
        text: text::unless_zero(number, format),
    }
}

// A template passes fields by reference and the results of calls by value.
fn time(millis: impl Borrow<i64>) -> Figure {
    figure(*millis.borrow(), text::duration)
}

fn size(bytes: impl Borrow<i64>) -> Figure {
    figure(*bytes.borrow(), text::bytes)
}

fn number(count: impl Borrow<i64>) -> Figure {
    figure(*count.borrow(), text::count)
}

fn busy_share(usage: &Usage) -> Option<String> {
    (usage.offered > 0).then(|| text::percent(usage.busy.min(usage.offered), usage.offered))
}

fn box_plot_title(spread: &Spread) -> String {
    let [fastest, lower, _, upper, _] = spread.millis.map(text::duration);
    format!("fastest {fastest}, middle half {lower} to {upper}")
}

/// A box plot's marks, as CSS variables in percent of the slowest task.
fn box_plot(spread: &Spread) -> String {
    let marks = ["min", "q1", "median", "q3"].iter().zip(spread.millis);
    marks
        .map(|(name, millis)| format!("--{name}:{};", text::percent(millis, spread.millis[4])))
        .collect()
}

pub fn write(replay: &Replay, path: &Path) -> io::Result<()> {
    let (state, notes) = (overview::state(replay), replay.notes());
    let status = replay.status.read();
    let timeline = Timeline::new(&status, &replay.tasks);
    let mut jobs = notable(status.jobs(), ROWS_SHOWN, &status);
    jobs.sort_by_key(|job| job.job_id);
    let mut executors = findings::usage(&status, &replay.tasks);
    let executor_count = executors.len();
    executors.truncate(ROWS_SHOWN);
    let page = Page {
        replay,
        status: &status,
        application: status.application(),
        state,
        notes,
        totals: overview::totals(&status),
        findings: findings::find(&status, &replay.tasks),
        timeline: serde_json::to_string(&timeline)?,
        origin: timeline.origin,
        stages: notable(status.stage_runs(), ROWS_SHOWN, &status),
        jobs,
        executors,
        executor_count,
        failures: replay.tasks.failures(),
        settings: redacted_settings(status.application()),
    };
    let mut file = BufWriter::new(File::create(path)?);
    page.write_into(&mut file)?;
    file.flush()
}

/// Old versions of Spark logged secrets in clear, and the page is made to be passed around.
fn redacted_settings(application: &Application) -> Vec<(&str, &str)> {
    let settings = &application.spark_properties;
    let own = settings
        .get("spark.redaction.regex")
        .and_then(|pattern| Redactor::new(pattern).ok());
    let redactors = Vec::from_iter(own.into_iter().chain([Redactor::default()]));
    let redact = |key, value| {
        redactors
            .iter()
            .fold(value, |value, redactor| redactor.redact(key, value))
    };
    settings
        .iter()
        .map(|(key, value)| (key.as_str(), redact(key, value.as_str())))
        .collect()
}
