//! The summary for the terminal.

use std::io::{self, Write};

use flintbus::events::AppStatus;

use super::findings;
use super::overview::{self, Timed, notable, selection_note};
use super::playback::Replay;
use super::tasks::Tasks;
use super::text::{
    bytes, count, date, duration, headline, job_title, printable, shorten, stage_number, table,
    unless_zero,
};

const JOBS_SHOWN: usize = 20;
const STAGES_SHOWN: usize = 10;
const FAILURES_SHOWN: usize = 10;
const NAME_CHARS: usize = 64;

pub fn write(replay: &Replay, out: &mut impl Write) -> io::Result<()> {
    let (state, notes) = (overview::state(replay), replay.notes());
    let status = replay.status.read();
    write_overview(&status, state, out)?;
    for note in notes {
        writeln!(out, "\n{note}")?;
    }
    write_jobs(&status, out)?;
    write_stages(&status, &replay.tasks, out)?;
    write_failures(&status, &replay.tasks, out)?;

    writeln!(out, "\nFindings")?;
    let findings = findings::find(&status, &replay.tasks);
    if findings.is_empty() {
        writeln!(out, "  None: nothing passed the checks' thresholds.")?;
    }
    for finding in findings {
        for (index, case) in finding.cases.iter().enumerate() {
            writeln!(
                out,
                "  {:16}{}",
                if index == 0 { finding.kind } else { "" },
                printable(case)
            )?;
        }
    }

    let listeners = replay.bus.listeners.iter();
    let rows = listeners.map(|one| [one.name.clone(), count(one.delivered), count(one.dropped)]);
    writeln!(
        out,
        "\nThe bus carried {} events",
        count(replay.bus.accepted)
    )?;
    writeln!(
        out,
        "{}",
        table(["Listener", ">Received", ">Dropped"], rows)
    )
}

fn write_overview(status: &AppStatus, state: &str, out: &mut impl Write) -> io::Result<()> {
    let application = status.application();
    let mut line = |name: &str, value: &str| match value {
        "" => Ok(()),
        _ => writeln!(out, "{name:13}{}", printable(&shorten(value, 200))),
    };
    line("Application", &application.name)?;
    line("Id", application.id.as_deref().unwrap_or_default())?;
    line(
        "Attempt",
        application.attempt_id.as_deref().unwrap_or_default(),
    )?;
    line("Spark", &application.spark_version)?;
    line("User", &application.user)?;
    line("Started", &date(application.start_time))?;
    line("State", state)?;
    for total in overview::totals(status) {
        let detail = if total.detail.is_empty() {
            String::new()
        } else {
            format!(" ({})", total.detail)
        };
        line(total.name, &(total.figure + &detail))?;
    }
    Ok(())
}

fn section<const N: usize>(
    title: &str,
    note: &str,
    headings: [&str; N],
    rows: impl ExactSizeIterator<Item = [String; N]>,
    out: &mut impl Write,
) -> io::Result<()> {
    match (rows.len(), note) {
        (0, _) => Ok(()),
        (_, "") => writeln!(out, "\n{title}\n{}", table(headings, rows)),
        _ => writeln!(out, "\n{title} ({note})\n{}", table(headings, rows)),
    }
}

fn write_jobs(status: &AppStatus, out: &mut impl Write) -> io::Result<()> {
    let mut jobs = notable(status.jobs(), JOBS_SHOWN, status);
    jobs.sort_by_key(|job| job.job_id);
    let rows = jobs.iter().map(|job| {
        [
            job.job_id.to_string(),
            job.status.name().into(),
            job.millis(status).map(duration).unwrap_or_default(),
            count(job.completed_stages.len()),
            unless_zero(job.skipped_stages.len() as i64, count),
            count(job.tasks.completed),
            unless_zero(job.tasks.failed, count),
            shorten(&job_title(job), NAME_CHARS),
        ]
    });
    let headings = [
        ">Job",
        "Status",
        ">Duration",
        ">Stages",
        ">Skipped",
        ">Tasks",
        ">Failed",
        "Description",
    ];
    section(
        "Jobs",
        &selection_note(jobs.len(), status.jobs().count()),
        headings,
        rows,
        out,
    )
}

fn write_stages(status: &AppStatus, tasks: &Tasks, out: &mut impl Write) -> io::Result<()> {
    let stages = notable(status.stage_runs(), STAGES_SHOWN, status);
    let rows = stages.iter().map(|stage| {
        let task_time = |index: usize| {
            tasks
                .spread(stage)
                .map(|spread| duration(spread.millis[index]))
        };
        [
            stage_number(stage.stage_id, stage.attempt_id),
            stage.status.name().into(),
            stage.millis(status).map(duration).unwrap_or_default(),
            count(stage.num_tasks),
            task_time(2).unwrap_or_default(),
            task_time(4).unwrap_or_default(),
            unless_zero(
                stage
                    .totals
                    .input_bytes
                    .saturating_add(stage.totals.shuffle_read_bytes),
                bytes,
            ),
            shorten(&stage.name, NAME_CHARS),
        ]
    });
    let headings = [
        ">Stage",
        "Status",
        ">Duration",
        ">Tasks",
        ">Median",
        ">Slowest",
        ">Read",
        "Name",
    ];
    section(
        "Slowest stages",
        &selection_note(stages.len(), status.stage_runs().count()),
        headings,
        rows,
        out,
    )
}

fn write_failures(status: &AppStatus, tasks: &Tasks, out: &mut impl Write) -> io::Result<()> {
    let note = |all: usize, which: &str| match all {
        0..=FAILURES_SHOWN => String::new(),
        _ => format!("the {FAILURES_SHOWN} {which} of {}", count(all)),
    };
    let jobs = Vec::from_iter(
        status
            .jobs()
            .rev()
            .filter_map(|job| Some((job.job_id, job.failure_reason.as_ref()?))),
    );
    let rows = jobs
        .iter()
        .take(FAILURES_SHOWN)
        .map(|(id, reason)| [id.to_string(), headline(reason)]);
    section(
        "Failed jobs",
        &note(jobs.len(), "first"),
        [">Job", "Reason"],
        rows,
        out,
    )?;

    let failures = tasks.failures();
    let rows = failures.iter().take(FAILURES_SHOWN).map(|failure| {
        [
            stage_number(failure.stage.0, failure.stage.1),
            count(failure.attempts),
            failure.first_task.to_string(),
            failure.first_executor.to_string(),
            failure.reason.clone(),
        ]
    });
    let headings = [">Stage", ">Attempts", ">First task", "Executor", "Reason"];
    section(
        "Failed tasks",
        &note(failures.len(), "most frequent reasons"),
        headings,
        rows,
        out,
    )
}
