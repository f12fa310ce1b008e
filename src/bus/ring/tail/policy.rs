//! When a lease is worth taking. Nothing here decides an outcome, so every access is Relaxed.
//!
//! A lease saves a few nanoseconds a post, and revoking it from an idle thread costs microseconds. So
//! threads take leases only on a bus that is running flat out, and such revocations are rate-limited
//! by a token bucket that counts events instead of time.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use crate::bus::sync::{Statistic, leases_at_once, now};
use crate::bus::throughput::FLAT_OUT_GAP;

/// The rate of posts is measured over at least this many events.
const MEASURED_EVENTS: u64 = 4096;
/// In the long run, the kernel's fence is used at most once for this many events.
const EVENTS_FOR_A_FENCE: u64 = 1 << 15;
/// This many uses can be saved up.
const SAVED_FENCES: u64 = 4;

const SLOW: u64 = 0;
const FLAT_OUT: u64 = 1;
/// The bus has lock-free posts, which should not have to revoke leases.
const BARRED: u64 = 2;

pub(in crate::bus::ring) struct Policy {
    /// The position at which the fences so far will have been paid for.
    paid_at: Statistic,
    state: Statistic,
    /// Where the rate was last measured, and how many nanoseconds after the epoch.
    last_position: Statistic,
    last_time: Statistic,
    epoch: Instant,
}

impl Policy {
    pub(super) fn new() -> Self {
        Self {
            paid_at: Statistic::new(0),
            state: Statistic::new(SLOW),
            last_position: Statistic::new(0),
            last_time: Statistic::new(0),
            epoch: now(),
        }
    }

    pub(super) fn note_revocation(&self, position: u64) {
        let paid_at = self.paid_at.load(Relaxed).max(position);
        self.paid_at.store(paid_at + EVENTS_FOR_A_FENCE, Relaxed);
    }

    /// Whether a lease at `position` could be revoked within the rate limit.
    pub(in crate::bus::ring) fn can_afford_lease(&self, position: u64) -> bool {
        self.paid_at.load(Relaxed) < position + SAVED_FENCES * EVENTS_FOR_A_FENCE
    }

    /// Keeps all but the sole poster from taking another lease, for good.
    #[inline]
    pub(in crate::bus::ring) fn note_lock_free_post(&self) {
        if self.state.load(Relaxed) & BARRED == 0 {
            self.state.fetch_or(BARRED, Relaxed);
        }
    }

    /// Whether ordinary posts should take leases, now that they have reached `position`.
    pub(in crate::bus::ring) fn favours_leases(&self, position: u64) -> bool {
        let (state, last) = (self.state.load(Relaxed), self.last_position.load(Relaxed));
        let events = position.saturating_sub(last);
        if state & BARRED != 0 || events < MEASURED_EVENTS {
            return state == FLAT_OUT || state == SLOW && leases_at_once();
        }
        let time = now().saturating_duration_since(self.epoch).as_nanos() as u64;
        let gap = time.saturating_sub(self.last_time.load(Relaxed)) / events;
        // If another thread has just measured these events, its time would make them look quick.
        let measured = self
            .last_position
            .compare_exchange(last, position, Relaxed, Relaxed);
        if measured.is_err() {
            return state == FLAT_OUT;
        }
        self.last_time.store(time, Relaxed);
        let is_flat_out = gap < FLAT_OUT_GAP.as_nanos() as u64;
        let new = if is_flat_out { FLAT_OUT } else { SLOW };
        if new != state {
            // This fails if a lock-free post has come meanwhile.
            let _ = self.state.compare_exchange(state, new, Relaxed, Relaxed);
        }
        is_flat_out
    }
}
