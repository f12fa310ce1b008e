//! How a reader waits for events. Nothing here decides an outcome, only latency and processor time.
//!
//! When events are rare it sleeps, and the next post wakes it. When they keep coming it pauses between
//! looks, so that each look finds many: it naps if the ring can hold a nap's worth, and otherwise it
//! spins for a moment. A pause that gathers next to nothing shows that the poster is waiting for an
//! answer, and the reader then stays awake for a while instead. [`Burst`] guesses where a burst ends.

use std::mem::needs_drop;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use super::backoff::{Backoff, forgive_lost_slices};
use super::burst::Burst;
use super::ring::Ring;
use super::subscription::Subscription;
use super::sync::{IS_MODEL, now, spin_loop};
use super::throughput::{FLAT_OUT_PERIOD, Throughput};
use super::wait::{Step, block_on, with_parker};

/// The length of a nap. The kernel's timer slack adds about 50 µs.
const NAP: Duration = Duration::from_micros(80);
/// What a nap really takes, and so about twice the median latency.
const NAP_PERIOD: Duration = Duration::from_micros(150);
/// In a crowd, naps are this long for each napping listener, so that waking leaves time for posting.
const NAP_PER_LISTENER: Duration = Duration::from_micros(20);
/// While a crowd is being woken, its naps grow to at most this many times the first.
const LONGEST_CROWD_NAP: u32 = 16;
/// Listeners nap only if events are at least this far apart for each of them.
const LIGHT_LOAD: Duration = Duration::from_nanos(30);
/// A reader that does not nap stays awake between events that come closer together than this.
const AWAKE_GAP: Duration = Duration::from_micros(25);
/// Events closer together than this are a stream: reading each at once would slow the poster.
const STREAM_GAP: Duration = Duration::from_nanos(300);
/// How long a reader that does not nap leaves a stream alone.
const LINGER: Duration = Duration::from_micros(4);
/// For how many events a reader does without pauses after one was of no use: at first, and at most.
const UNPAUSED_EVENTS: (u64, u64) = (32, 8192);

/// How a listener was asked to wait.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum Wait {
    #[default]
    Nap,
    LowLatency,
    BusySpin,
}

pub(crate) struct Pace<E> {
    wait: Wait,
    /// Set once it is counted among the ring's nappers.
    ring: Option<Arc<Ring<E>>>,
    /// The latest reading of the clock.
    pub(crate) now: Instant,
    /// The time and the position from which the next estimate is made.
    since: (Instant, u64),
    /// The mean time between events.
    gap: Duration,
    /// Whether it has paused since the last estimate.
    has_paused: bool,
    /// It makes no pause before this position. The next time, that holds for `unpaused_events`.
    unpaused_until: u64,
    unpaused_events: u64,
    /// An event has come promptly since the last useless pause, as an answer to an answer does.
    is_answering: bool,
    burst: Burst,
    throughput: Throughput,
}

impl<E> Pace<E> {
    pub(crate) fn new(wait: Wait, position: u64) -> Self {
        let now = now();
        Self {
            wait,
            ring: None,
            now,
            since: (now, position),
            gap: Duration::MAX,
            has_paused: false,
            unpaused_until: 0,
            unpaused_events: UNPAUSED_EVENTS.0,
            is_answering: false,
            burst: Burst::new(now, position),
            throughput: Throughput::new(now, position),
        }
    }

    /// Whether `pause_in_stream` could have anything to do, and so is worth a reading of the clock.
    #[inline]
    pub(crate) fn may_be_streaming(&self, position: u64) -> bool {
        position > self.since.1
            && (self.gap < STREAM_GAP || position >= self.since.1 + UNPAUSED_EVENTS.0)
            && position >= self.unpaused_until
    }

    /// Reads the clock.
    #[inline]
    pub(crate) fn tick(&mut self) -> Instant {
        self.now = now();
        self.now
    }

    /// Updates the estimate of the gap, if there is enough to go on.
    fn estimate(&mut self, position: u64) {
        let (elapsed, events) = (
            self.now.saturating_duration_since(self.since.0),
            position - self.since.1,
        );
        if events == 0 || !self.has_paused && events < UNPAUSED_EVENTS.0 && elapsed < NAP_PERIOD / 2
        {
            return;
        }
        let gap = Duration::from_nanos(elapsed.as_nanos() as u64 / events);
        if std::mem::take(&mut self.has_paused) {
            if events == 1 || gap > self.gap.saturating_mul(4) && events < UNPAUSED_EVENTS.0 {
                (self.unpaused_until, self.is_answering) = (position + self.unpaused_events, false);
                self.unpaused_events = (self.unpaused_events * 4).min(UNPAUSED_EVENTS.1);
            } else {
                self.unpaused_events = UNPAUSED_EVENTS.0;
            }
        }
        if gap < STREAM_GAP {
            forgive_lost_slices();
        }
        (self.gap, self.since) = (gap, (self.now, position));
    }

    /// How long to nap, if this reader should.
    fn nap_length(&mut self, subscription: &Subscription<E>) -> Option<Duration> {
        static CORES: LazyLock<u32> = LazyLock::new(|| {
            std::thread::available_parallelism().map_or(1, |cores| cores.get() as u32)
        });
        // A listener that comes after others is woken by them, once for each of their naps.
        if self.wait != Wait::Nap || subscription.comes_after_others() || IS_MODEL {
            return None;
        }
        let ring = self.ring.get_or_insert_with(|| {
            subscription
                .reader
                .ring()
                .rear()
                .nappers
                .fetch_add(1, Relaxed);
            Arc::clone(subscription.reader.ring())
        });
        let nappers = ring.rear().nappers.load(Relaxed) as u32;
        let for_crowd = NAP_PER_LISTENER * nappers / (*CORES).max(2);
        // Waking a crowd slows the poster so much that its events look rare.
        let (length, period, longest_gap) = match for_crowd > NAP_PERIOD {
            true => (for_crowd, for_crowd, for_crowd * 4),
            false => (NAP, NAP_PERIOD, NAP_PERIOD / 2),
        };
        let fits = self.gap.saturating_mul(ring.depth as u32 / 3) > period;
        // Listeners that can only just keep up do better to yield to each other.
        let is_light = self.gap > LIGHT_LOAD * nappers.min(16);
        ((self.gap < longest_gap || !self.burst.seems_over()) && fits && is_light).then_some(length)
    }

    /// Pauses if that is likely to gather events, and returns whether it was a nap.
    fn pause(&mut self, subscription: &mut Subscription<E>, deadline: Option<Instant>) -> bool {
        let position = subscription.reader.position();
        self.estimate(position);
        let length = self.nap_length(subscription);
        let is_useless =
            position < self.unpaused_until || length.is_some() && self.burst.seems_over();
        if self.has_paused || is_useless && length.is_none_or(|length| length == NAP) {
            return false;
        }
        let left = deadline.map_or(Duration::MAX, |deadline| {
            deadline.saturating_duration_since(self.now)
        });
        if let Some(length) = length {
            self.nap(subscription, length.min(left));
            return true;
        }
        // A nanosecond for each slot is too short for any poster to fill the ring in. With a tiny ring
        // that is too short to be of use.
        let length = LINGER.min(Duration::from_nanos(subscription.reader.ring().capacity));
        if self.gap < STREAM_GAP && length > STREAM_GAP / 2 && !IS_MODEL {
            self.linger(length);
        }
        false
    }

    fn nap(&mut self, subscription: &mut Subscription<E>, length: Duration) {
        let reader = &mut subscription.reader;
        reader.sweep_unless_streaming();
        with_parker(|parker, waker| {
            reader.register(waker);
            if reader.announce_nap() && !reader.consumer().cursor().has_control() {
                parker.nap(length);
            }
        });
        reader.end_nap();
        (self.now, self.has_paused) = (now(), true);
    }

    /// Naps, for ever longer, while a post is still waking the other listeners. If it went to sleep
    /// instead, the next post would have to wake them all again, and so would every later one.
    fn nap_while_crowd_wakes(
        &mut self,
        subscription: &mut Subscription<E>,
        deadline: Option<Instant>,
        also: &impl Fn() -> bool,
    ) {
        let mut length = Duration::ZERO;
        while let Some(rear) = self.ring.as_ref().map(|ring| ring.rear()) {
            if rear.waking_crowd.load(Relaxed) == 0 || subscription.has_work() || also() {
                return;
            }
            let first = NAP_PER_LISTENER * rear.nappers.load(Relaxed) as u32;
            let left = deadline.map_or(Duration::MAX, |deadline| {
                deadline.saturating_duration_since(self.now)
            });
            // Events that are this rare leave a post time to wake everybody.
            let longest = first * LONGEST_CROWD_NAP;
            if self.gap > longest || left.is_zero() {
                return;
            }
            length = (length * 2).clamp(first, longest);
            self.nap(subscription, length.min(left));
        }
    }

    /// Stays away from the cache line that is being written, for a moment.
    fn linger(&mut self, length: Duration) {
        let mut backoff = Backoff::spinning(self.now, length);
        if self.wait != Wait::BusySpin {
            backoff.share_core();
        }
        while backoff.pause() {
            spin_loop();
        }
        (self.now, self.has_paused) = (backoff.now, true);
    }

    /// Called after `tick`, by a reader that has read all that its last look found. In a stream the
    /// next look would find a little more, and so would every later one, so it pauses first.
    #[inline]
    pub(crate) fn pause_in_stream(
        &mut self,
        subscription: &mut Subscription<E>,
        deadline: Option<Instant>,
    ) {
        self.estimate(subscription.reader.position());
        if self.gap < STREAM_GAP {
            self.pause(subscription, deadline);
        }
    }

    /// Called after `tick`. Waits until there is work, or until `also` holds, and returns false at the
    /// deadline. Whoever makes `also` hold has to wake the listener's cursor.
    #[inline]
    pub(crate) fn wait(
        &mut self,
        subscription: &mut Subscription<E>,
        deadline: Option<Instant>,
        also: impl Fn() -> bool,
    ) -> bool {
        if self.wait == Wait::BusySpin && !IS_MODEL {
            return self.spin(subscription, deadline, also);
        }
        let (position, began) = (subscription.reader.position(), self.now);
        let is_early = self.wait == Wait::Nap && self.burst.is_early(self.now, position);
        let has_napped = !is_early && self.pause(subscription, deadline);
        self.nap_while_crowd_wakes(subscription, deadline, &also);
        let is_unpaused = position < self.unpaused_until;
        let could_nap = self.nap_length(subscription).is_some();
        let stays_awake = match self.wait {
            _ if is_early => true,
            _ if is_unpaused && self.is_answering && self.burst.goes_on() => true,
            Wait::Nap if has_napped || is_unpaused || could_nap => false,
            Wait::Nap if subscription.comes_after_others() => self.gap < STREAM_GAP / 4,
            _ => self.gap < AWAKE_GAP,
        };
        let mut backoff = match stays_awake {
            true if is_early => Backoff::eager(self.now),
            true => Backoff::expecting(self.now, AWAKE_GAP.min(self.gap.saturating_mul(2))),
            false => Backoff::none(self.now),
        };
        let mut wait_until = |until, sweeps| {
            let step = |waker: Option<&_>| match subscription.poll_work(waker, sweeps) {
                _ if also() => Step::Done(()),
                step => step,
            };
            block_on(&mut backoff, until, step)
        };
        // A flat-out poster stops now and then to drop old events. A reader that took that for the end,
        // and dropped events on its own core, would slow the poster's allocator and cause more such stops.
        let sweep_at = Some(self.now + FLAT_OUT_PERIOD)
            .filter(|_| needs_drop::<E>() && self.throughput.is_flat_out(self.now, position))
            .filter(|&at| deadline.is_none_or(|deadline| at < deadline));
        let found = sweep_at
            .and_then(|at| wait_until(Some(at), false))
            .or_else(|| wait_until(deadline, true));
        if backoff.now - std::mem::replace(&mut self.now, backoff.now) > NAP_PERIOD / 2 {
            self.burst.begin_next(self.now, position);
        } else if !is_early {
            self.burst.note_prompt_wait();
        }
        if is_unpaused && !self.is_answering {
            // After a burst nothing comes for a long time, and the next burst is napped through again.
            self.is_answering = self.now - began < NAP_PERIOD * 2;
            self.unpaused_until = if self.is_answering {
                self.unpaused_until
            } else {
                0
            };
        }
        found.is_some()
    }

    fn spin(
        &mut self,
        subscription: &mut Subscription<E>,
        deadline: Option<Instant>,
        also: impl Fn() -> bool,
    ) -> bool {
        /// Reading the clock after every look would add to the latency.
        const LOOKS_PER_TICK: u32 = 64;
        self.estimate(subscription.reader.position());
        let idle_at = self.now + AWAKE_GAP;
        while deadline.is_none_or(|deadline| self.now < deadline) {
            if (0..LOOKS_PER_TICK).any(|_| subscription.has_work()) || also() {
                return true;
            } else if self.tick() > idle_at {
                subscription.reader.sweep();
            }
        }
        false
    }
}

impl<E> Drop for Pace<E> {
    fn drop(&mut self) {
        if let Some(ring) = &self.ring {
            ring.rear().nappers.fetch_sub(1, Relaxed);
        }
    }
}
