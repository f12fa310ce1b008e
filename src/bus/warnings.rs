//! Warnings about what happens during posts: lost events, long waits and destructors that panic.
//!
//! A post must not call a `tracing` subscriber, which may hold a lock that the poster's caller holds.
//! So a post only raises a flag, and a background thread looks into it and logs. Each kind of warning
//! comes at once the first time, and then at most once a minute for a bus.

use std::io;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError, Weak};
use std::time::{Duration, Instant};

use super::background::{Background, Worker};
use super::log;
use super::sync::{AtomicBool, IS_MODEL};

/// The shortest time between two warnings of one kind.
const INTERVAL: Duration = Duration::from_secs(60);

/// A bus, as the reporting thread sees it.
pub(crate) trait Reports {
    fn warnings(&self) -> &Warnings;

    /// Returns the losses that no warning has told of, if it `may_report`. Unless it may and finds
    /// none, posts raise no further flag until the next call.
    fn take_losses(&self, may_report: bool) -> LossReport;
}

type Source = Weak<dyn Reports + Send + Sync>;

/// What listeners have lost since the last warning.
#[derive(Default)]
pub(crate) struct LossReport {
    /// The listener that lost most, with how many, and how many it has lost in all.
    pub(crate) worst: Option<(Arc<str>, u64, u64)>,
    pub(crate) listeners: u64,
    pub(crate) events: u64,
}

impl LossReport {
    /// Returns whether there was anything to add.
    pub(crate) fn add(&mut self, name: &Arc<str>, lost: u64, total: u64) -> bool {
        if lost > self.worst.as_ref().map_or(0, |worst| worst.1) {
            self.worst = Some((Arc::clone(name), lost, total));
        }
        self.listeners += u64::from(lost > 0);
        self.events += lost;
        lost > 0
    }
}

/// When each kind of warning may next be given. All the topics of a `Topics` share one.
#[derive(Default)]
pub(crate) struct Throttle {
    losses: Option<Instant>,
    waits: Option<Instant>,
}

pub(crate) type SharedThrottle = Arc<Mutex<Throttle>>;

/// Whether a warning may be given at `now`. If so, the next one may not be for a while.
fn admits(next: &mut Option<Instant>, now: Instant) -> bool {
    let is_due = next.is_none_or(|next| now >= next);
    if is_due {
        *next = Some(now + INTERVAL);
    }
    is_due
}

#[derive(Default)]
struct Pending {
    long_wait: Option<(Arc<str>, Duration)>,
    /// How many destructors have panicked, and the message of the first.
    panics: Option<(u64, String)>,
    /// When to look for losses again, if posts are not watching for them.
    look_again: Option<Instant>,
}

pub(crate) struct Warnings {
    is_raised: AtomicBool,
    source: Source,
    reporter: OnceLock<Arc<Worker<Source>>>,
    throttle: SharedThrottle,
    is_topic: bool,
    pending: Mutex<Pending>,
}

static REPORTER: Background<Source> = Background::new();

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Warnings {
    pub(crate) fn new(source: Source, topics: Option<SharedThrottle>) -> Self {
        Self {
            is_raised: AtomicBool::new(false),
            source,
            reporter: OnceLock::new(),
            is_topic: topics.is_some(),
            throttle: topics.unwrap_or_default(),
            pending: Mutex::default(),
        }
    }

    /// Makes sure that the reporting thread runs and knows this bus, so that `raise` need not.
    pub(crate) fn start(&self) -> io::Result<()> {
        if self.reporter.get().is_none() && !IS_MODEL {
            let reporter = REPORTER.get("flintbus warnings", report_all)?;
            self.reporter.get_or_init(|| {
                let mut sources = reporter.list();
                if sources.len() == sources.capacity() {
                    sources.retain(|source| source.strong_count() > 0);
                    let live = sources.len();
                    sources.reserve(live);
                }
                sources.push(self.source.clone());
                Arc::clone(&reporter)
            });
        }
        Ok(())
    }

    /// Has the reporting thread look at this bus. This takes no lock and does not allocate.
    pub(crate) fn raise(&self) {
        // Release: hands what there is to report to the Acquire in `take_raised`.
        self.is_raised.store(true, Release);
        self.reporter
            .get()
            .into_iter()
            .for_each(|reporter| reporter.wake());
    }

    /// Lowers the flag, and returns whether it was raised.
    pub(crate) fn take_raised(&self) -> bool {
        // Acquire: pairs with the Release in `raise`.
        self.is_raised.load(Relaxed) && self.is_raised.swap(false, Acquire)
    }

    pub(crate) fn long_wait(&self, listener: &Arc<str>, waited: Duration) {
        if admits(&mut lock(&self.throttle).waits, Instant::now()) {
            self.add(|pending| pending.long_wait = Some((Arc::clone(listener), waited)));
        }
    }

    pub(crate) fn destructor_panicked(&self, message: String) {
        self.add(|pending| pending.panics.get_or_insert((0, message)).0 += 1);
    }

    fn add(&self, change: impl FnOnce(&mut Pending)) {
        change(&mut lock(&self.pending));
        // Without a thread, the stop logs it.
        let _ = self.start();
        self.raise();
    }

    /// Logs what there is to say. At a stop or a detach, losses are told however recent the last
    /// warning was.
    pub(crate) fn report(&self, is_last: bool) {
        // loom does not see these locks, so it must not switch threads while one is held.
        if IS_MODEL {
            return;
        }
        let (now, Some(source)) = (Instant::now(), self.source.upgrade()) else {
            return;
        };
        let mut pending = lock(&self.pending);
        let mut throttle = lock(&self.throttle);
        let is_due = throttle.losses.is_none_or(|next| now >= next);
        let may_report = is_due || is_last && !self.is_topic;
        let losses = source.take_losses(may_report);
        if losses.worst.is_some() {
            throttle.losses = Some(now + INTERVAL);
        }
        pending.look_again = throttle
            .losses
            .filter(|_| !may_report || losses.worst.is_some());
        let (long_wait, panics) = (pending.long_wait.take(), pending.panics.take());
        let has_timer = pending.look_again.is_some();
        drop((pending, throttle));
        if is_last && has_timer {
            self.reporter
                .get()
                .into_iter()
                .for_each(|reporter| reporter.wake());
        }
        log::lost_events(&losses);
        long_wait
            .into_iter()
            .for_each(|(listener, waited)| log::long_wait(&listener, waited));
        panics
            .into_iter()
            .for_each(|(count, first)| log::destructors_panicked(count, &first));
    }
}

fn report_all(reporter: &Worker<Source>) -> Option<Duration> {
    // A subscriber may attach listeners, so the list is not held while it runs.
    let sources = reporter.list().clone();
    let look_again = |source: &Source| {
        let source = source.upgrade()?;
        let warnings = source.warnings();
        let is_due = lock(&warnings.pending)
            .look_again
            .is_some_and(|at| at <= Instant::now());
        if warnings.take_raised() || is_due {
            warnings.report(false);
        }
        lock(&warnings.pending).look_again
    };
    let next = sources.iter().filter_map(look_again).min()?;
    Some(next.saturating_duration_since(Instant::now()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn later_warnings_come_at_most_once_a_minute() {
        let (mut next, start) = (None, Instant::now());
        let admitted =
            [0, 1, 59, 60, 61, 119, 120].map(|s| admits(&mut next, start + Duration::from_secs(s)));
        assert_eq!(admitted, [true, false, false, true, false, false, true]);
    }
}
