//! Handing events to a listener, and moving its cursor past them.

use std::sync::atomic::Ordering::Relaxed;

use super::Reader;
use super::checkpoints::RunTimer;
use crate::bus::callback::contain;
use crate::bus::ring::cursors::Cursor;
use crate::bus::ring::slot::PREFETCH_BYTES;
use crate::bus::ring::sys::{CACHE_LINE, prefetch};

/// How many events a quick listener handles between two looks at its attention flag.
const GROUP: usize = 8;
/// A listener is quick if it has been handling more events than this between two checkpoints.
const QUICK_STRIDE: u64 = 8 * GROUP as u64;

impl<E> Reader<E> {
    /// Notes for the statistics that the first `count` ready events are in the listener's hands.
    #[inline(always)]
    pub(crate) fn begin(&self, count: usize) {
        self.consumer
            .reading_until
            .store(self.next + count as u64, Relaxed);
    }

    /// Counts the first `count` ready events as delivered.
    #[inline(always)]
    pub(crate) fn advance(&mut self, count: usize) {
        assert!(count <= self.ready(), "only ready events are delivered");
        self.next += count as u64;
        if !self.move_plainly() {
            self.advance_and_report();
        } else if self.pins_briefly {
            self.unpin_until_resumed();
        }
    }

    /// Moves the cursor up to `next` if that takes nothing but a store, and returns whether it did.
    #[inline(always)]
    fn move_plainly(&mut self) -> bool {
        // While a later event is ready, no fence is needed. That event's stamp brings the news of any
        // flush that ends here, and a post that waits is told by the end of the run at the latest.
        // A run is no longer than the slack, so until then this listener is still a capacity behind.
        let is_plain = self.next < self.plain_until
            && !self.cursor().wants_attention()
            && self.ring.flushes.load(Relaxed) == 0;
        if is_plain {
            // SAFETY: no run is on loan, and the reader is past these events.
            unsafe { self.cursor().set(self.next) };
        }
        is_plain
    }

    /// [`advance`](Self::advance), with a fence, so that a listener that comes after this one is told
    /// even if the next event takes for ever.
    pub(crate) fn advance_now(&mut self, count: usize) {
        self.plain_until = 0;
        self.advance(count);
    }

    #[inline(never)]
    fn advance_and_report(&mut self) {
        assert!(self.loans.is_empty(), "runs on loan are given back first");
        self.leave_finished_events();
        // SAFETY: no run is on loan, and the reader is past these events.
        unsafe { self.cursor().set(self.next) };
        self.report_progress();
    }

    /// Lets go of a block or a vital event that `next` has reached the end of.
    #[inline]
    pub(super) fn leave_finished_events(&mut self) {
        if self
            .vital
            .as_ref()
            .is_some_and(|vital| vital.sequence < self.next)
        {
            // The log learns at a checkpoint that the event is no longer needed.
            self.checkpoint_soon();
            self.forget_ready();
        } else if self.vital.is_none() && (self.next >= self.block_end || self.pins_briefly) {
            self.unpin_block();
        }
    }

    /// Tells those who wait that the cursor has moved, and takes a checkpoint if one is due.
    #[inline]
    pub(super) fn report_progress(&mut self) {
        if self.cursor().take_progress() {
            self.consumer.status.watchers.wake_all();
            self.ring.admit_waiting_posts();
        }
        if self.next >= self.checkpoints.due {
            self.checkpoint();
        }
        self.sweep_if_receiver_has_caught_up();
        self.plan_plain_moves();
    }

    /// Hands the first `count` ready events to `callback`. It stops early after an event if somebody
    /// wants attention, and at an event that fails. That one is not yet counted as delivered.
    #[inline]
    pub(crate) fn deliver<L, F>(
        &mut self,
        count: usize,
        listener: &mut L,
        mut callback: impl FnMut(&mut L, &E) -> Result<(), F>,
    ) -> Result<Result<(), F>, String> {
        assert!(self.loans.is_empty(), "runs on loan are given back first");
        self.begin(count);
        let mut events: *const [E] = self.events(count);
        let (cursor, timer) = (self.cursor(), &mut RunTimer::default());
        let is_quick = self.checkpoints.stride > QUICK_STRIDE;
        let outcome = contain(|| {
            loop {
                let call = match is_quick && events.len() >= GROUP {
                    true => call_each::<GROUP, E, L, F>,
                    false => call_each::<1, E, L, F>,
                };
                // SAFETY: these events begin at the cursor, and the reader moves up to that next.
                let left =
                    unsafe { call(events, listener, &mut callback, cursor, timer.next_reading) }?;
                if left == 0
                    || cursor.wants_attention()
                        && (cursor.interrupts_run() || timer.expires_at(cursor.get()))
                {
                    return Ok(());
                }
                let next = events.cast::<E>().wrapping_add(events.len() - left);
                events = std::ptr::slice_from_raw_parts(next, left);
            }
        });
        self.next = cursor.get();
        self.begin(0);
        if timer.has_expired {
            self.checkpoint_soon();
        }
        if matches!(outcome, Ok(Ok(()))) {
            self.advance_and_report();
        }
        outcome
    }

    /// Counts the next `count` events as lost. They may be any that have been posted.
    pub(crate) fn skip(&mut self, count: u64) {
        let is_outrun = self.is_outrun();
        self.note_gap(count);
        self.next += count;
        self.unpin_block();
        let geometry = &self.ring.geometry;
        if self.scanned < self.next {
            self.scanned = self
                .scanned
                .max(geometry.first_of(geometry.number_of(self.next)));
        }
        self.checkpoints.pass_gap(count);
        self.settle(0, count);
        self.reserve_next_events(if is_outrun { self.stride() } else { 1 });
    }
}

/// The loop that every event goes through. It looks up after each `STEP` of them, and returns how many
/// are left when somebody wants attention or fewer than `STEP` are.
///
/// As a function of its own, which calls nothing but the callback, it lets the compiler keep the
/// listener's state in registers.
///
/// The events are behind a raw pointer, because another thread may drop each one as soon as the cursor
/// has passed it. A reference would promise the compiler that none changes before this returns.
///
/// # Safety
/// `events` are ready, and begin at the cursor. Its listener reads none of them again once it has
/// passed it.
#[inline(never)]
unsafe fn call_each<const STEP: usize, E, L, F>(
    events: *const [E],
    listener: &mut L,
    callback: &mut impl FnMut(&mut L, &E) -> Result<(), F>,
    cursor: &Cursor,
    ignores_room_until: u64,
) -> Result<usize, F> {
    let (mut next, mut left, mut position) = (events.cast::<E>(), events.len(), cursor.get());
    while left >= STEP {
        left -= STEP;
        let is_small = STEP > 1 && size_of::<E>() <= PREFETCH_BYTES / STEP;
        if is_small && left * size_of::<E>() > PREFETCH_BYTES {
            let ahead = next.cast::<u8>().wrapping_add(PREFETCH_BYTES);
            for line in 0..(STEP * size_of::<E>()).div_ceil(CACHE_LINE) {
                prefetch::<false>(ahead.wrapping_add(line * CACHE_LINE));
            }
        }
        for _ in 0..STEP {
            // SAFETY: it is one of `events`, and the cursor has yet to pass it.
            callback(listener, unsafe { &*next })?;
            (next, position) = (next.wrapping_add(1), position + 1);
            // SAFETY: the caller's promise.
            unsafe { cursor.set(position) };
        }
        if cursor.wants_attention() && (position >= ignores_room_until || cursor.interrupts_run()) {
            break;
        }
    }
    Ok(left)
}
