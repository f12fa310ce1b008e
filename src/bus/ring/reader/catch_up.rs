//! When a receiver drops the events that it has passed, apart from its checkpoints.
//!
//! It has no thread that would sweep before it rests, and its owner may not call again. So it sweeps
//! whenever it has caught up with the posts, unless they keep coming flat out.

use std::mem::needs_drop;

use super::Reader;
use crate::bus::ring::Kind;
use crate::bus::sync::now;
use crate::bus::throughput::Throughput;

/// A sweep counts as this many events. One after each event could otherwise slow a stream so much that
/// it never counted as flat out.
const EVENTS_PER_SWEEP: u64 = 4;
/// Flat out, the clock is read at most once for this many events.
const EVENTS_PER_READING: u64 = 16;

pub(super) struct CatchUps {
    sweeps: u64,
    throughput: Throughput,
    /// The clock is not read before this position.
    next_reading: u64,
}

impl CatchUps {
    pub(super) fn new(position: u64) -> Self {
        Self {
            sweeps: 0,
            throughput: Throughput::new(now(), position),
            next_reading: position,
        }
    }
}

impl<E> Reader<E> {
    #[inline]
    pub(super) fn sweep_if_receiver_has_caught_up(&mut self) {
        if needs_drop::<E>()
            && self.next >= self.scanned.max(self.catch_ups.next_reading)
            && self.consumer.kind == Kind::Receiver
            && self.checkpoints.swept != self.next
        {
            let catch_ups = &mut self.catch_ups;
            let work = self.next + EVENTS_PER_SWEEP * catch_ups.sweeps;
            if catch_ups.throughput.is_flat_out(now(), work) {
                catch_ups.next_reading = self.next + EVENTS_PER_READING;
            } else if self.next >= self.ring.position() {
                catch_ups.sweeps += 1;
                self.sweep();
            }
        }
    }
}
