//! Whether events keep coming flat out. A burst, however quick, does not count unless it is long.

use std::time::{Duration, Instant};

/// A bus whose events are closer together than this is running flat out.
pub(crate) const FLAT_OUT_GAP: Duration = Duration::from_nanos(500);
/// A reader measures that over at least this long.
pub(crate) const FLAT_OUT_PERIOD: Duration = Duration::from_millis(1);

pub(crate) struct Throughput {
    /// The time and the position at which this period began.
    since: (Instant, u64),
    was_flat_out: bool,
}

impl Throughput {
    pub(crate) fn new(now: Instant, position: u64) -> Self {
        Self {
            since: (now, position),
            was_flat_out: false,
        }
    }

    /// The verdict on the last whole period.
    #[inline]
    pub(crate) fn is_flat_out(&mut self, now: Instant, position: u64) -> bool {
        let elapsed = now.saturating_duration_since(self.since.0);
        if elapsed >= FLAT_OUT_PERIOD {
            let events = u32::try_from(position - self.since.1).unwrap_or(u32::MAX);
            (self.was_flat_out, self.since) = (FLAT_OUT_GAP * events > elapsed, (now, position));
        }
        self.was_flat_out
    }
}
