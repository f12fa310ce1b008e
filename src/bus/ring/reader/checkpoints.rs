//! When a reader next takes the lock, to report its progress and to drop the events that it has passed.
//!
//! A slow reader does so after every event, so that payloads are released and room returns promptly.
//! A quick one does so every few hundred events, which makes the lock and the clock cheap.

use std::mem::needs_drop;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::Reader;
use crate::bus::Overflow;
use crate::bus::ring::sweep::Extent;
use crate::bus::ring::{Consumer, Core, Kind};
use crate::bus::sync::now;
use crate::bus::throughput::FLAT_OUT_GAP;

/// Checkpoints are about this far apart.
const INTERVAL: Duration = Duration::from_micros(100);
/// A stream counts as over once it has been slow for this long. A reader can lose its core for less.
const STREAM_ENDS_AFTER: Duration = Duration::from_millis(4);

pub(super) struct Checkpoints {
    /// The position of the next one, and how many events that was after the last.
    pub(super) due: u64,
    pub(super) stride: u64,
    max_stride: u64,
    /// The reader's position and the time at the last one.
    last: (u64, Instant),
    /// The ring's position and the time, when it was last judged whether events come in a stream.
    judged: (u64, Instant),
    /// In a stream the reader leaves dropping the events to the posters. Memory that is freed on the
    /// core that allocates it spares that core a cache miss for each event.
    pub(super) is_streaming: bool,
    /// The reader has swept the events before this one.
    pub(super) swept: u64,
}

impl Checkpoints {
    pub(super) fn new(ring: &Core, consumer: &Consumer) -> Self {
        let (position, time) = (consumer.cursor.get(), now());
        let frees_memory = ring.has_destructor() || ring.is_compact;
        let max_stride = match (consumer.overflow, consumer.kind) {
            (Overflow::Block, _) if !frees_memory => 4096,
            // A thread reads the clock between runs, and so notices sooner when events slow down.
            (Overflow::Block, Kind::Threads) => (ring.depth / 4).clamp(1, 1024),
            _ => (ring.depth / 4).clamp(1, 256),
        };
        Self {
            due: position + 1,
            stride: 1,
            max_stride,
            last: (position, time),
            judged: (position, time),
            is_streaming: false,
            swept: position,
        }
    }

    #[inline]
    pub(super) fn is_overdue(&self, time: Instant) -> bool {
        time.saturating_duration_since(self.last.1) > 10 * INTERVAL
    }

    /// Leaves a gap out of the reader's pace. A slow reader would otherwise pass for a quick one, and take
    /// many events at once that can then no longer be lost.
    pub(super) fn pass_gap(&mut self, count: u64) {
        self.last.0 += count;
        self.due = 0;
    }

    /// Notes a checkpoint at `position`, when `posted` events have been accepted.
    pub(super) fn plan_next(&mut self, position: u64, posted: u64) {
        let time = now();
        let nanos_since =
            |earlier| (time.saturating_duration_since(earlier).as_nanos() as u64).max(1);
        let events = (position - self.last.0).min(u32::MAX.into());
        let elapsed = nanos_since(self.last.1);
        // The stride grows in steps, so that a few quick events do not hide many slow ones.
        let most = match events {
            0 => self.stride,
            _ => self.max_stride.min(events * 4),
        };
        self.stride = (INTERVAL.as_nanos() as u64 * events.max(1) / elapsed).clamp(1, most);
        (self.due, self.last) = (position + self.stride, (position, time));

        let (arrived, waited) = (
            posted.saturating_sub(self.judged.0),
            nanos_since(self.judged.1),
        );
        let is_quick =
            |nanos: u64, events: u64| nanos / events.max(1) < FLAT_OUT_GAP.as_nanos() as u64;
        let is_streaming = is_quick(elapsed, events) || is_quick(waited, arrived);
        if is_streaming || !self.is_streaming || waited > STREAM_ENDS_AFTER.as_nanos() as u64 {
            (self.is_streaming, self.judged) = (is_streaming, (posted, time));
        }
    }
}

impl<E> Reader<E> {
    /// Takes a checkpoint if events have slowed down since the last one was planned.
    #[inline]
    pub(crate) fn note_time(&mut self, time: Instant) {
        if needs_drop::<E>() && self.checkpoints.is_overdue(time) {
            self.checkpoint();
        }
    }

    pub(super) fn checkpoint_soon(&mut self) {
        self.checkpoints.due = 0;
    }

    #[inline(never)]
    pub(super) fn checkpoint(&mut self) {
        // Reading the position takes its cache line from the posters.
        let posted = if needs_drop::<E>() {
            self.ring.position()
        } else {
            0
        };
        self.checkpoints.plan_next(self.next, posted);
        // A flush does not wait for later events' destructors, so they are not begun during one.
        let is_flushing =
            self.ring.flushes.load(Relaxed) > 0 && self.consumer.status.has_flush_requests();
        self.sweep_until(if self.checkpoints.is_streaming || is_flushing {
            0
        } else {
            u64::MAX
        });
    }

    /// Drops the events before `until` that this reader has passed and nobody else needs.
    pub(crate) fn sweep_until(&mut self, until: u64) {
        let from = self.checkpoints.swept;
        if until == u64::MAX {
            self.checkpoints.swept = self.cursor().get();
        }
        self.ring.sweep_behind(
            &self.consumer,
            Extent {
                from,
                until,
                deadline: None,
            },
        );
    }

    /// Drops the events that it has passed. A reader calls this before it rests.
    #[inline]
    pub(crate) fn sweep(&mut self) {
        if needs_drop::<E>() && self.checkpoints.swept != self.cursor().get() {
            self.sweep_until(u64::MAX);
        }
    }

    /// Like [`sweep`](Self::sweep), before a rest so short that a stream goes on through it.
    pub(crate) fn sweep_unless_streaming(&mut self) {
        if !self.checkpoints.is_streaming {
            self.sweep();
        }
    }
}

/// Times the rest of a run once a post is waiting for room.
///
/// A quick listener finishes its run first, so that the post then finds room for many events. But the
/// run's length was chosen before it began, and the events may have become slow since.
#[derive(Default)]
pub(super) struct RunTimer {
    /// The position and the time at which the waiting post was noticed.
    began: Option<(u64, Instant)>,
    /// The clock is read ever less often, next at this position.
    pub(super) next_reading: u64,
    pub(super) has_expired: bool,
}

impl RunTimer {
    /// Whether the run has to end at `position`.
    #[inline(always)]
    pub(super) fn expires_at(&mut self, position: u64) -> bool {
        position >= self.next_reading && self.read_clock(position)
    }

    #[cold]
    fn read_clock(&mut self, position: u64) -> bool {
        let time = now();
        let (first, began) = *self.began.get_or_insert((position, time));
        self.next_reading = position + (position - first);
        self.has_expired = time.saturating_duration_since(began) > INTERVAL;
        self.has_expired
    }
}
