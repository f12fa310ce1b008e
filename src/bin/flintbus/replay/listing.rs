//! Many logs, one row each.

use std::cmp::Reverse;
use std::io::Write;

use flintbus::eventlog::{EventLog, ReadOptions};
use flintbus::events::JobStatus;

use super::answers::{self, Application};
use super::overview::state;
use super::playback::{Detail, Replay};
use super::text::{count, date, duration, printable, shorten, table, unless_zero};
use crate::Error;

/// Lists the logs, the newest first, and returns whether any is damaged.
pub fn write(
    logs: &[EventLog],
    options: &ReadOptions,
    json: bool,
    out: &mut impl Write,
) -> Result<bool, Error> {
    let mut partial = false;
    let mut attempts = Vec::new();
    for log in logs {
        match Replay::of_log(log, options, Detail::Status) {
            Ok(replay) => {
                partial |= replay.is_partial();
                let start = replay.status.read().application().start_time;
                attempts.push((start, row(log, &replay), Application::of(&replay)));
            }
            Err(error) => {
                partial = true;
                eprintln!("warning: {}", printable(&error.to_string()));
            }
        }
    }
    attempts.sort_by_key(|(start, ..)| Reverse(*start));
    if json {
        match &merge(attempts.into_iter().map(|(.., application)| application))[..] {
            [only] => answers::write_json(only, out)?,
            many => answers::write_json(&many, out)?,
        }
    } else {
        let headings = [
            "Application",
            "Attempt",
            "Name",
            "Started",
            ">Duration",
            "State",
            ">Jobs",
            ">Failed",
            "Log",
        ];
        writeln!(
            out,
            "{}",
            table(headings, attempts.into_iter().map(|(_, row, _)| row))
        )?;
    }
    Ok(partial)
}

fn row(log: &EventLog, replay: &Replay) -> [String; 9] {
    let state = state(replay);
    let status = replay.status.read();
    let application = status.application();
    let failed = status
        .jobs()
        .filter(|job| job.status == JobStatus::Failed)
        .count();
    [
        application.id.clone().unwrap_or_default(),
        application.attempt_id.clone().unwrap_or_default(),
        shorten(&application.name, 40),
        date(application.start_time),
        application.elapsed().map(duration).unwrap_or_default(),
        state.into(),
        count(status.jobs().count()),
        unless_zero(failed as i64, count),
        log.name(),
    ]
}

/// Joins the attempts of each application.
fn merge(attempts: impl Iterator<Item = Application>) -> Vec<Application> {
    let mut applications = Vec::<Application>::new();
    let mut places = foldhash::HashMap::default();
    for attempt in attempts {
        let next = applications.len();
        let place = attempt
            .id
            .clone()
            .map_or(next, |id| *places.entry(id).or_insert(next));
        match applications.get_mut(place) {
            Some(application) => application.attempts.extend(attempt.attempts),
            None => applications.push(attempt),
        }
    }
    applications
}
