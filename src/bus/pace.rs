//! How a reader waits for events: asleep when they are rare, awake when they are frequent, and at a
//! distance when they stream. Nothing here decides an outcome.

use std::time::{Duration, Instant};

use super::patience::{Patience, forgive_lost_slices};
use super::ring::Reader;
use super::sync::{SPINS, now, spin_loop};
use super::wait::block_on;

/// A reader stays awake between events that come closer together than this.
const BUSY_GAP: Duration = Duration::from_micros(25);
/// Events closer together than this are a stream: reading each at once would slow the poster.
const STREAM_GAP: Duration = Duration::from_nanos(300);
/// How long a reader leaves a stream alone before it looks again.
const LINGER: Duration = Duration::from_micros(4);
/// The fewest and the most events over which a reader judges the rate. A model has only a few.
const WINDOW: (u32, u32) = (if SPINS { 32 } else { 1 }, 4096);
/// How often a reader that never sleeps looks for news between two readings of the clock.
const LOOKS_PER_TICK: u32 = 64;

/// A reader's view of the event rate, which decides how it waits.
pub(crate) struct Pace {
    never_sleeps: bool,
    linger: Duration,
    /// The mean time between events, when last judged.
    gap: Duration,
    since: Instant,
    events: u32,
    window: u32,
    lingered: bool,
}

impl Pace {
    pub(crate) fn new(capacity: usize, never_sleeps: bool) -> Self {
        Self {
            never_sleeps: never_sleeps && SPINS,
            // A nanosecond for each slot is too short for any poster to fill the ring in.
            linger: LINGER.min(Duration::from_nanos(capacity as u64)),
            gap: Duration::MAX,
            since: now(),
            events: 0,
            window: WINDOW.0,
            lingered: false,
        }
    }

    /// Whether `linger` could have anything to do, and so is worth a reading of the clock.
    #[inline]
    pub(crate) fn is_worth_judging(&self) -> bool {
        self.events >= self.window || self.events > 0 && self.gap < STREAM_GAP
    }

    #[inline]
    pub(crate) fn count(&mut self, events: usize) {
        self.events = self.events.saturating_add(events as u32);
    }

    fn judge(&mut self, now: Instant) {
        let elapsed = now.saturating_duration_since(self.since);
        if self.events > 0
            && (self.lingered || self.events >= self.window || elapsed > BUSY_GAP * 4)
        {
            self.gap = elapsed / self.events;
            if self.gap < STREAM_GAP {
                forgive_lost_slices();
            }
            if std::mem::take(&mut self.lingered) {
                // Posters that wait for an answer look like a stream until they are left alone.
                let fooled = self.gap >= STREAM_GAP;
                self.window = if fooled {
                    (self.window * 2).min(WINDOW.1)
                } else {
                    WINDOW.0
                };
            }
            (self.since, self.events) = (now, 0);
        }
    }

    pub(crate) fn is_streaming(&mut self, now: Instant) -> bool {
        self.judge(now);
        self.gap < STREAM_GAP
    }

    /// Called on catching up. In a stream, stays away from the line being written for a moment.
    /// Returns the time afterwards.
    pub(crate) fn linger(&mut self, now: Instant) -> Instant {
        if !SPINS || !self.is_streaming(now) {
            return now;
        }
        self.lingered = true;
        let mut patience = Patience::spinning(now, self.linger);
        if !self.never_sleeps {
            patience.share_core();
        }
        while patience.pause() {
            spin_loop();
        }
        patience.now
    }

    /// Waits until the reader has news. Says whether it came in time, and about what the time is.
    #[inline]
    pub(crate) fn wait_for_news<E>(
        &mut self,
        reader: &mut Reader<E>,
        now: Instant,
        deadline: Option<Instant>,
    ) -> (bool, Instant) {
        self.judge(now);
        if self.never_sleeps {
            return spin_for_news(reader, now, deadline);
        }
        let mut patience = if self.gap < BUSY_GAP {
            Patience::expecting(now, BUSY_GAP.min(self.gap * 2))
        } else {
            Patience::none(now)
        };
        let news = block_on(&mut patience, deadline, |waker| reader.poll_news(waker));
        (news.is_some(), patience.now)
    }
}

#[inline]
fn spin_for_news<E>(
    reader: &mut Reader<E>,
    began: Instant,
    deadline: Option<Instant>,
) -> (bool, Instant) {
    let (mut clock, idle_at) = (began, began + BUSY_GAP);
    while deadline.is_none_or(|deadline| clock < deadline) {
        if (0..LOOKS_PER_TICK).any(|_| reader.has_news()) {
            return (true, clock);
        }
        clock = now();
        if clock > idle_at {
            reader.sweep();
        }
    }
    (false, clock)
}
