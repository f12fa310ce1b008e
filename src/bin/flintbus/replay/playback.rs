//! Posts a log on the bus, and collects what the listeners made of it.

use std::io;
use std::time::{Duration, SystemTime};

use flintbus::eventlog::{Damage, EventLog, LogReader, ReadOptions, Record};
use flintbus::events::{SparkEvent, StatusListener};
use flintbus::{Bus, BusStats};

use super::progress::{self, Bar};
use super::tasks::Tasks;
use super::text::{plural, printable};
use crate::Error;

/// After this many bad lines without one of Spark's events, a file is taken to be something else.
pub const PATIENCE: usize = 10_000;
const DAMAGE_SHOWN: usize = 100;
/// Each event in the ring keeps its text alive, so the ring is small.
const BUS_CAPACITY: usize = 1024;
const HUGE_LINE: usize = 4 << 20;

/// Which listeners to attach.
#[derive(Clone, Copy, PartialEq)]
pub enum Detail {
    Status,
    Tasks,
}

pub struct Replay {
    pub source: String,
    pub status: StatusListener,
    pub tasks: Tasks,
    pub bus: BusStats,
    /// The first few of the `damaged_places`.
    pub damage: Vec<Damage>,
    pub damaged_places: usize,
    pub in_progress: bool,
    pub modified: Option<SystemTime>,
}

impl Replay {
    pub fn of_stdin(options: &ReadOptions, detail: Detail) -> Result<Self, Error> {
        let name = "standard input";
        let reader = LogReader::from_stream(name, io::stdin(), options)?;
        Self::play(name.into(), reader, None, options.follow, detail)
    }

    pub fn of_log(log: &EventLog, options: &ReadOptions, detail: Detail) -> Result<Self, Error> {
        let follow = options.follow && log.is_in_progress();
        let reader = log.read(&ReadOptions {
            follow,
            ..options.clone()
        })?;
        if follow {
            let handle = reader.handle();
            ctrlc::set_handler(move || handle.stop_following())?;
        }
        Self::play(
            log.path().display().to_string(),
            reader,
            Some(log),
            follow,
            detail,
        )
    }

    pub fn is_partial(&self) -> bool {
        self.damaged_places > 0 || self.status.read().application().missed_events > 0
    }

    /// What a reader has to know before trusting the figures.
    pub fn notes(&self) -> Vec<String> {
        let status = self.status.read();
        let application = status.application();
        let mut notes = Vec::new();
        if self.damaged_places > 0 {
            let places = plural(self.damaged_places, "place");
            notes.push(format!(
                "The log is damaged in {places}, so this result is partial."
            ));
        }
        if application.missed_events > 0 {
            let events = plural(application.missed_events, "event");
            notes.push(format!(
                "The log has a gap: its writer missed {events}, so this result is partial."
            ));
        }
        if self.in_progress {
            notes.push(
                "The log is in progress: the application is still running, or was killed.".into(),
            );
        } else if application.end_time.is_none() {
            notes.push("The log is incomplete: it stops before the application's end.".into());
        }
        notes
    }

    fn play(
        source: String,
        reader: LogReader,
        log: Option<&EventLog>,
        follow: bool,
        detail: Detail,
    ) -> Result<Self, Error> {
        let bus = Bus::<Record>::builder().capacity(BUS_CAPACITY).build()?;
        let status = StatusListener::default();
        bus.listener("status").spawn(status.clone())?;
        let tasks = (detail == Detail::Tasks)
            .then(|| bus.listener("tasks").spawn(Tasks::default()))
            .transpose()?;
        if follow {
            bus.listener("progress")
                .spawn(|record: &Record| progress::announce(record.event()))?;
        }
        bus.start()?;
        let bar = Bar::new(reader.handle(), log.map(EventLog::size), !follow);
        let posted = post_all(reader, &bus, &bar)?;
        let stats = bus.stop();
        drop(bar);

        let log = log.map(|log| if follow { log.refreshed() } else { log.clone() });
        let in_progress = log.as_ref().is_some_and(EventLog::is_in_progress);
        let just_started = in_progress && posted.damaged_places == 0;
        if !posted.is_spark_log && !just_started {
            let why = posted
                .damage
                .first()
                .map_or("it holds none of Spark's events".into(), Damage::to_string);
            return Err(format!("{source} is not a Spark event log: {why}").into());
        }
        if let Some(failed) = stats.listeners.iter().find(|listener| listener.panics > 0) {
            return Err(format!(
                "the {} listener failed on an event of {source}",
                failed.name
            )
            .into());
        }
        let mut tasks = tasks
            .and_then(|tasks| tasks.into_inner().ok())
            .unwrap_or_default();
        tasks.finish(status.read().application());
        Ok(Self {
            source,
            status,
            tasks,
            bus: stats,
            damage: posted.damage,
            damaged_places: posted.damaged_places,
            in_progress,
            modified: log.and_then(|log| log.modified()),
        })
    }
}

#[derive(Default)]
struct Posted {
    is_spark_log: bool,
    damage: Vec<Damage>,
    damaged_places: usize,
}

fn post_all(reader: LogReader, bus: &Bus<Record>, bar: &Bar) -> Result<Posted, Error> {
    let mut posted = Posted::default();
    let mut warned = 0;
    for (index, line) in reader.enumerate() {
        match line {
            Ok(record) => {
                posted.is_spark_log |= !matches!(record.event(), SparkEvent::Unknown(_));
                // Looking at a task's text here would fetch it from another core's cache.
                let is_task = matches!(
                    record.event(),
                    SparkEvent::TaskStart(_) | SparkEvent::TaskEnd(_)
                );
                let is_huge = !is_task && record.json().len() > HUGE_LINE;
                bus.post(record)?;
                if is_huge {
                    // Releases it now, so that a run of such lines never fills the ring.
                    bus.flush(Duration::MAX)?;
                }
            }
            Err(damage) => {
                posted.damaged_places += 1;
                posted
                    .damage
                    .extend((posted.damage.len() < DAMAGE_SHOWN).then_some(damage));
            }
        }
        // A file that is no log gets one error, not a warning for each line.
        if posted.is_spark_log {
            for damage in &posted.damage[warned..] {
                bar.warn(&printable(&damage.to_string()));
            }
            warned = posted.damage.len();
        } else if posted.damaged_places >= PATIENCE {
            return Ok(posted);
        }
        if index % 256 == 0 {
            bar.update();
        }
    }
    if posted.is_spark_log && posted.damaged_places > warned {
        bar.warn(&format!(
            "and {}",
            plural(posted.damaged_places - warned, "more damaged place")
        ));
    }
    Ok(posted)
}
