//! Chooses among the logs at a path.

use std::path::Path;

use flintbus::eventlog::{EventLog, ReadOptions};
use flintbus::events::{ApplicationStart, SparkEvent};

use super::playback::PATIENCE;
use super::printable;
use crate::Error;

/// The logs at `path` that match, less the files that are no logs; never none.
pub fn logs(path: &Path, app: Option<&str>, attempt: Option<&str>) -> Result<Vec<EventLog>, Error> {
    let found = EventLog::find(path)?;
    let filtered = app.is_some() || attempt.is_some();
    if found.len() == 1 && !filtered && !path.is_dir() {
        return Ok(found);
    }
    let matches = |wanted: Option<&str>, actual: &Option<String>| {
        wanted.is_none() || wanted == actual.as_deref()
    };
    let mut logs = Vec::new();
    for log in found {
        match identify(&log)? {
            Ok(start) if matches(app, &start.app_id) && matches(attempt, &start.app_attempt_id) => {
                logs.push(log)
            }
            Ok(_) => {}
            Err(why) => eprintln!(
                "warning: skipped a file that is no Spark event log: {}",
                printable(&why)
            ),
        }
    }
    if logs.is_empty() {
        let which = if filtered {
            " of that application or attempt"
        } else {
            " (subdirectories are not searched)"
        };
        return Err(format!("{} holds no Spark event log{which}", path.display()).into());
    }
    Ok(logs)
}

/// The application's start, which is empty if the log lacks it, or why this is no log at all.
fn identify(log: &EventLog) -> Result<Result<ApplicationStart, String>, Error> {
    let options = ReadOptions {
        threads: 1.try_into()?,
        ..ReadOptions::default()
    };
    let mut is_log = log.is_in_progress();
    let mut first_damage = None;
    for line in log.read(&options)?.take(PATIENCE) {
        match line.map(SparkEvent::from) {
            Ok(SparkEvent::ApplicationStart(start)) => return Ok(Ok(*start)),
            Ok(event) => is_log |= !matches!(event, SparkEvent::Unknown(_)),
            Err(damage) => _ = first_damage.get_or_insert(damage),
        }
    }
    let why = || {
        first_damage.map_or_else(
            || log.path().display().to_string(),
            |damage| damage.to_string(),
        )
    };
    Ok(is_log.then(ApplicationStart::default).ok_or_else(why))
}
