//! One listener's account: which events it is owed, and which it has lost. Kept in the turn.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::seat::Seat;
use crate::bus::log::REPORT_INTERVAL;
use crate::bus::{ListenerState, ListenerStats};

#[derive(Clone, Copy, Default)]
pub(super) struct Ledger {
    /// The first sequence number it is owed.
    start: u64,
    /// The first that it is not owed, once it is detached or the bus has stopped.
    pub(super) end: Option<u64>,
    /// Lost to overflow, not counting those since `skipped_since`.
    overflowed: u64,
    /// Every event from this one on is passing it by.
    pub(super) skipped_since: Option<u64>,
    /// It will get no more events; what it is still owed counts as dropped.
    pub(super) given_up: bool,
    /// It was detached, rather than ended by the bus's stop.
    pub(super) detached: bool,
    max_lag: u64,
    reported: u64,
    pub(super) drop_reports: Throttle,
    pub(super) wait_reports: Throttle,
}

/// Lets a report through at once, then at most once in `REPORT_INTERVAL`.
#[derive(Clone, Copy, Default)]
pub(super) struct Throttle(Option<Instant>);

impl Throttle {
    pub(super) fn admits(&mut self, now: Instant) -> bool {
        let due = self
            .0
            .is_none_or(|last| now.saturating_duration_since(last) >= REPORT_INTERVAL);
        if due {
            self.0 = Some(now);
        }
        due
    }
}

/// A listener's counts at one moment.
#[derive(Clone, Copy)]
pub(super) struct Balance {
    delivered: u64,
    overflowed: u64,
    pub(super) abandoned: u64,
    lag: u64,
    max_lag: u64,
    attached: bool,
}

impl Ledger {
    pub(super) fn starting_at(start: u64) -> Self {
        Self {
            start,
            ..Self::default()
        }
    }

    pub(super) fn is_open(&self) -> bool {
        self.end.is_none()
    }

    pub(super) fn lose(&mut self, events: u64) {
        self.overflowed += events;
    }

    /// It gets events again from `position` on.
    pub(super) fn resume(&mut self, position: u64) {
        self.overflowed = self.overflowed(position);
        self.skipped_since = None;
    }

    pub(super) fn close(&mut self, position: u64) {
        if self.is_open() {
            self.resume(position);
            self.end = Some(position);
        }
    }

    fn overflowed(&self, position: u64) -> u64 {
        self.overflowed + self.skipped_since.map_or(0, |since| position - since)
    }

    /// The events lost to overflow since the last call, and in all; `None` if there are no new ones.
    pub(super) fn take_unreported(&mut self, position: u64) -> Option<(u64, u64)> {
        let total = self.overflowed(position);
        let new = total - std::mem::replace(&mut self.reported, total);
        (new > 0).then_some((new, total))
    }

    pub(super) fn balance(&mut self, seat: &Seat, position: u64) -> Balance {
        let overflowed = self.overflowed(position);
        let due = self.end.unwrap_or(position) - self.start - overflowed;
        let mut delivered = seat.meters.delivered.load(Relaxed);
        if self.given_up && seat.meters.delivering_until.load(Relaxed) > delivered {
            // The event it is stuck in did reach it.
            delivered += 1;
        }
        // The reader may have got ahead of `position` since that was read.
        let delivered = delivered.min(due);
        let backlog = due - delivered;
        self.max_lag = self
            .max_lag
            .max(backlog)
            .max(seat.meters.max_lag.load(Relaxed));
        let (abandoned, lag) = if self.given_up {
            (backlog, 0)
        } else {
            (0, backlog)
        };
        Balance {
            delivered,
            overflowed,
            abandoned,
            lag,
            max_lag: self.max_lag,
            attached: self.is_open(),
        }
    }
}

impl Balance {
    /// Allocates and locks, so call it outside the turn.
    pub(super) fn into_stats(self, seat: &Seat) -> ListenerStats {
        let control = seat.control();
        let state = match () {
            () if control.given_up => ListenerState::GivenUp,
            () if self.attached => ListenerState::Attached,
            () if control.ended && self.lag == 0 => ListenerState::Ended,
            () => ListenerState::Draining,
        };
        let failure = control
            .failure
            .as_ref()
            .filter(|(ticket, _)| *ticket == control.answered_ticket);
        ListenerStats {
            name: seat.name.to_string(),
            overflow: seat.overflow,
            state,
            delivered: self.delivered,
            dropped: self.overflowed + self.abandoned,
            abandoned: self.abandoned,
            panics: seat.meters.panics.load(Relaxed),
            lag: self.lag,
            max_lag: self.max_lag,
            busy: Duration::from_nanos(seat.meters.busy_nanos.load(Relaxed)),
            flush_error: failure.map(|(_, error)| error.clone()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn promise_5_later_drops_are_reported_at_most_once_a_minute() {
        let (mut throttle, start) = (Throttle::default(), Instant::now());
        let admitted =
            [0, 1, 59, 60, 61, 119, 120].map(|s| throttle.admits(start + Duration::from_secs(s)));
        assert_eq!(admitted, [true, false, false, true, false, false, true]);
    }
}
