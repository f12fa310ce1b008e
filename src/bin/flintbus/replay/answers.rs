//! The History Server's REST answers.

use std::io::{self, Write};
use std::time::UNIX_EPOCH;

use flintbus::events::Timestamp;
use serde::Serialize;

use super::playback::Replay;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Answer {
    Application,
    Jobs,
    Stages,
    Executors,
}

#[derive(Serialize)]
pub struct Application {
    pub id: Option<String>,
    name: String,
    pub attempts: Vec<Attempt>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Attempt {
    #[serde(skip_serializing_if = "Option::is_none")]
    attempt_id: Option<String>,
    start_time: Timestamp,
    end_time: Timestamp,
    last_updated: Timestamp,
    duration: i64,
    spark_user: String,
    completed: bool,
    app_spark_version: String,
    start_time_epoch: i64,
    end_time_epoch: i64,
    last_updated_epoch: i64,
}

impl Application {
    pub fn of(replay: &Replay) -> Self {
        const UNKNOWN: Timestamp = Timestamp(-1);
        let status = replay.status.read();
        let application = status.application();
        let start = application.start_time.unwrap_or(UNKNOWN);
        let end = application.end_time.filter(|_| !replay.in_progress);
        let modified = replay
            .modified
            .and_then(|time| time.duration_since(UNIX_EPOCH).ok());
        let modified = modified.map(|since| Timestamp(since.as_millis() as i64));
        let updated = modified.or(application.last_event_time).unwrap_or(UNKNOWN);
        let attempt = Attempt {
            attempt_id: application.attempt_id.clone(),
            start_time: start,
            end_time: end.unwrap_or(UNKNOWN),
            last_updated: updated,
            duration: end.and(application.elapsed()).unwrap_or(0),
            spark_user: application.user.clone(),
            completed: end.is_some(),
            app_spark_version: application.spark_version.clone(),
            start_time_epoch: start.0,
            end_time_epoch: end.unwrap_or(UNKNOWN).0,
            last_updated_epoch: updated.0,
        };
        Self {
            id: application.id.clone(),
            name: application.name.clone(),
            attempts: vec![attempt],
        }
    }
}

pub fn write(answer: Answer, replay: &Replay, out: &mut impl Write) -> io::Result<()> {
    match answer {
        Answer::Application => write_json(&Application::of(replay), out),
        Answer::Jobs => write_json(&Vec::from_iter(replay.status.read().jobs()), out),
        Answer::Stages => write_json(&Vec::from_iter(replay.status.read().stages()), out),
        Answer::Executors => write_json(&replay.status.read().executors(), out),
    }
}

pub fn write_json(value: &impl Serialize, out: &mut impl Write) -> io::Result<()> {
    // JSON allows these control characters as they are, but a terminal would obey them.
    let is_unescaped_control = |c: char| matches!(c, '\u{7f}'..='\u{9f}');
    let json = serde_json::to_string_pretty(value)?;
    let mut written = 0;
    for (at, control) in json.match_indices(is_unescaped_control) {
        write!(
            out,
            "{}\\u{:04x}",
            &json[written..at],
            control.chars().next().map_or(0, u32::from)
        )?;
        written = at + control.len();
    }
    writeln!(out, "{}", &json[written..])
}
