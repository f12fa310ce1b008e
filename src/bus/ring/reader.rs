//! A listener's walk through the ring. Listener threads and receivers both read through this.

use std::mem::needs_drop;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::task::Waker;

use super::seat::Lease;
use super::store::BlockId;
use super::tail::{CLOSED, SLEEPER, Tail};
use super::{Ring, Seat};
use crate::bus::contain::contain;
use crate::bus::semaphore::Registration;
use crate::bus::wait::Step;

/// What stands at a reader's cursor.
pub(crate) enum Next {
    /// This many events are ready.
    Events(usize),
    /// This many were lost; the cursor is now past them.
    Gap(u64),
    Nothing,
    End,
}

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    AwaitingStart,
    Reading,
    /// It is owed the events before this one.
    Draining(u64),
    /// It is only told how many it has lost, up to this one.
    GivenUp(u64),
}

pub(crate) struct Reader<E> {
    pub(crate) ring: Arc<Ring<E>>,
    pub(crate) seat: Arc<Seat>,
    /// Events come too fast for their destructors to be slow.
    pub(crate) streaming: bool,
    phase: Phase,
    /// The block in hand, held until the next one takes its place.
    block: BlockId,
    base: u64,
    /// It started at the block's first slot.
    from_first_slot: bool,
    /// The slots from `offset` up to `ready` are stamped, and this reader's to read.
    offset: usize,
    ready: usize,
    /// The sequence number of the next event: `base + offset`, except after a last gap.
    cursor: u64,
    delivered: u64,
    max_lag: u64,
    /// The cursor at the last sweep that left nothing over.
    swept_at: u64,
    registration: Registration,
}

impl<E> Reader<E> {
    pub(super) fn new(ring: Arc<Ring<E>>, seat: Arc<Seat>, hand: Lease, started: bool) -> Self {
        let base = ring.store.block(hand.block).base.load(Relaxed);
        let cursor = base + hand.start as u64;
        Self {
            ring,
            seat,
            streaming: false,
            phase: if started {
                Phase::Reading
            } else {
                Phase::AwaitingStart
            },
            block: hand.block,
            base,
            from_first_slot: hand.start == 0,
            offset: hand.start,
            ready: hand.start,
            cursor,
            delivered: 0,
            max_lag: 0,
            swept_at: cursor,
            registration: Registration::default(),
        }
    }

    #[inline]
    pub(crate) fn cursor(&self) -> u64 {
        self.cursor
    }

    /// How many events are known to be ready.
    #[inline]
    pub(crate) fn ready(&self) -> usize {
        self.ready - self.offset
    }

    /// Whether the last look stopped at a slot that is yet to be written, rather than at a block's end.
    pub(crate) fn is_at_the_front(&self) -> bool {
        self.offset == self.ready && self.ready < self.ring.store.block_len
    }

    /// If somebody has called for attention, learns of a start, stop or detach, and returns true.
    #[inline]
    pub(crate) fn attend(&mut self) -> bool {
        let called = self.seat.wants_attention();
        if called {
            self.read_roster();
        }
        called
    }

    #[cold]
    fn read_roster(&mut self) {
        self.seat.clear_attention();
        self.phase = self.ring.roster.with(|roster| {
            let started = roster.started;
            match roster
                .member(&self.seat)
                .map(|member| (member.ledger.end, member.ledger.given_up))
            {
                Some((Some(end), true)) => Phase::GivenUp(end),
                Some((Some(end), false)) => Phase::Draining(end),
                _ if started => Phase::Reading,
                _ => Phase::AwaitingStart,
            }
        });
        self.ready = self.offset;
    }

    /// Looks at the cursor, without waiting.
    #[inline]
    pub(crate) fn next(&mut self) -> Next {
        loop {
            let end = match self.phase {
                Phase::Reading => None,
                Phase::AwaitingStart => return Next::Nothing,
                Phase::Draining(end) | Phase::GivenUp(end) if self.cursor >= end => {
                    return Next::End;
                }
                Phase::Draining(end) => Some(end),
                Phase::GivenUp(end) => return self.skip_to(end),
            };
            if self.offset < self.ring.store.block_len {
                if self.ready == self.offset {
                    self.look_ahead(end);
                }
                return if self.ready > self.offset {
                    Next::Events(self.ready())
                } else {
                    Next::Nothing
                };
            }
            let Some(lease) = self
                .seat
                .queue
                .pop()
                .or_else(|| self.rejoin().then(|| self.seat.queue.pop())?)
            else {
                return end.map_or(Next::Nothing, |end| self.skip_to(end));
            };
            let start = self.take_in_hand(lease);
            if start > self.cursor {
                return self.skip_to(start);
            }
        }
    }

    /// Finds how many slots from the cursor on are stamped.
    #[inline]
    fn look_ahead(&mut self, end: Option<u64>) {
        let block_len = self.ring.store.block_len;
        let limit = end.map_or(block_len, |end| {
            (end - self.base).min(block_len as u64) as usize
        });
        // Asked once a block: the count's line is one that other threads write.
        let whole = self.offset == 0 && self.ring.is_known_whole(self.block);
        self.ready = if whole {
            limit
        } else {
            self.ring.stamped_end(self.block, self.offset..limit)
        };
        self.sample_lag(end);
    }

    /// Keeps the high-water mark, and reads other threads' lines only if they could raise it.
    #[inline]
    fn sample_lag(&mut self, end: Option<u64>) {
        let (mut lag, block_len) = (self.ready(), self.ring.store.block_len);
        let could_be_record = |blocks| (lag + blocks * block_len) as u64 > self.max_lag;
        if self.ready == block_len && could_be_record(self.ring.queue_len) {
            let queued = self.seat.queue.len();
            if queued > 0 && could_be_record(queued) {
                lag += (queued - 1) * block_len + self.ring.peek().offset().min(block_len);
            }
        }
        let lag = end.map_or(lag as u64, |end| (end - self.cursor).min(lag as u64));
        if lag > self.max_lag {
            self.max_lag = lag;
            self.seat.meters.max_lag.store(lag, Relaxed);
        }
    }

    /// Swaps the finished block for the next. Returns the first sequence number to read in it.
    fn take_in_hand(&mut self, lease: Lease) -> u64 {
        self.seat.room.signal();
        self.rejoin();
        let finished = std::mem::replace(&mut self.block, lease.block);
        let saw_all = std::mem::replace(&mut self.from_first_slot, lease.start == 0);
        self.base = self.ring.store.block(lease.block).base.load(Relaxed);
        (self.offset, self.ready) = (lease.start, lease.start);
        if needs_drop::<E>() && self.streaming {
            self.ring.leave_to_posters(finished, saw_all);
        } else {
            self.ring.let_go(finished, saw_all);
        }
        self.base + lease.start as u64
    }

    /// If the open block passed this listener by and it has room again, joins it at its current offset.
    #[inline]
    fn rejoin(&self) -> bool {
        let (ring, seat) = (&self.ring, &self.seat);
        seat.skipped.load(Relaxed)
            && ring.roster.with(|roster| {
                let tail = ring.peek();
                let position = ring.position_at(roster, tail);
                // Joining a full block serves only to tell of the gap; it must not use up a queue's room.
                if seat.has_room()
                    && (tail.offset() < ring.store.block_len || seat.queue.is_empty())
                {
                    seat.skipped.store(false, Relaxed);
                    if let Some(member) = roster
                        .member(seat)
                        .filter(|member| member.ledger.skipped_since.is_some())
                    {
                        member.ledger.resume(position);
                        let _ = seat.queue.push(ring.lease(tail.block(), tail.offset()));
                    }
                }
                true
            })
    }

    fn skip_to(&mut self, position: u64) -> Next {
        let missed = position - std::mem::replace(&mut self.cursor, position);
        self.seat.set_cursor(position);
        Next::Gap(missed)
    }

    /// The first `count` ready events.
    #[inline]
    pub(crate) fn events(
        &self,
        count: usize,
    ) -> impl ExactSizeIterator<Item = &E> + DoubleEndedIterator + Clone {
        assert!(count <= self.ready(), "only ready events are read");
        // SAFETY: ready slots are stamped. Those that this listener is owed are not vacant, and its
        // hold and cursor keep them until `advance`, which needs `&mut self`. A receiver is owed all
        // its ready slots, as nobody else detaches it; for a thread, see `call_each`.
        unsafe {
            self.ring
                .store
                .slots(self.block)
                .events(self.block.slots(self.offset..self.offset + count))
        }
    }

    /// The ready event `index` places after the cursor.
    #[inline]
    pub(crate) fn event(&self, index: usize) -> &E {
        self.events(index + 1)
            .next_back()
            .expect("there is at least one")
    }

    /// Counts the first `count` ready events as delivered.
    #[inline]
    pub(crate) fn advance(&mut self, count: usize) {
        assert!(count <= self.ready(), "only ready events are delivered");
        self.offset += count;
        self.cursor += count as u64;
        self.delivered += count as u64;
        self.seat.meters.delivered.store(self.delivered, Relaxed);
        self.seat.set_cursor(self.cursor);
    }

    /// Tells flushes that a receiver's cursor has moved. With later events ready, that is needed only
    /// during a flush: the stamp of any event past a flush's target brings the news of that flush.
    #[inline]
    pub(crate) fn report_progress(&self) {
        if self.ready() == 0 || self.ring.flushes.load(Relaxed) > 0 {
            self.seat.progress.signal();
        }
    }

    /// Hands the first `count` ready events to `callback`, stopping after a panic or when somebody
    /// calls for attention. Returns how many it delivered.
    #[inline]
    pub(crate) fn deliver<L>(
        &mut self,
        count: usize,
        listener: &mut L,
        callback: impl FnMut(&mut L, &E),
    ) -> usize {
        let (seat, before) = (&*self.seat, self.delivered);
        seat.meters
            .delivering_until
            .store(before + count as u64, Relaxed);
        let outcome = contain(|| call_each(self.events(count), listener, callback, seat, before));
        let done =
            (seat.meters.delivered.load(Relaxed) - before) as usize + usize::from(outcome.is_err());
        if let Err(panic) = outcome {
            seat.count_panic(&panic);
        }
        self.advance(done);
        self.seat.meters.delivering_until.store(0, Relaxed);
        done
    }

    /// Drops the payloads that every listener is past. Readers call it before they rest.
    pub(crate) fn sweep(&mut self) {
        if self.swept_at != self.cursor && self.ring.release_passed_events() {
            self.swept_at = self.cursor;
        }
    }

    /// After `Next::Nothing`: a step of the wait for news. With a waker, it arranges for the next post,
    /// or call for attention, to wake it.
    #[inline]
    pub(crate) fn poll_news(&mut self, waker: Option<&Waker>) -> Step<()> {
        let may_sleep = waker.is_none_or(|waker| self.prepare_to_sleep(waker));
        match self.has_news() {
            true => Step::Done(()),
            false if may_sleep => Step::Sleep,
            false => Step::Nap,
        }
    }

    /// False if there is a poster to wait for that saw no sleeper, and so wakes nobody: it has claimed a
    /// slot beyond the cursor, or in an orphan.
    #[cold]
    fn prepare_to_sleep(&mut self, waker: &Waker) -> bool {
        self.sweep();
        let reading = self.phase != Phase::AwaitingStart;
        if self.swept_at != self.cursor || reading && !self.is_level_with(self.ring.peek()) {
            return false;
        }
        self.registration.register(&self.ring.data, waker);
        !reading || self.is_level_with(self.announce_sleep())
    }

    fn announce_sleep(&self) -> Tail {
        // Release: hands the registration to the Acquire in `wake_readers`. Either this finds a post's
        // increment, or that increment finds the flag. loom cannot see this pair: it has every
        // read-modify-write, such as the signal's, read the latest value whatever its ordering.
        Tail(self.ring.tail.fetch_or(SLEEPER, Release))
    }

    /// Whether nothing has been claimed beyond the cursor. The block in hand is not reused while it is
    /// held, so its id is enough to know it by.
    fn is_level_with(&self, tail: Tail) -> bool {
        let offset = tail.offset().min(self.ring.store.block_len);
        self.phase == Phase::Reading
            && !tail.has(CLOSED)
            && tail.block() == self.block
            && offset == self.offset
    }

    /// After `Next::Nothing`: whether `attend` or `next` has something to say now. It looks at one
    /// stamp only, so that the first event after a wait is not held up by a miss on the second.
    #[inline]
    pub(crate) fn has_news(&mut self) -> bool {
        if self.seat.wants_attention() {
            true
        } else if self.phase == Phase::AwaitingStart {
            false
        } else if self.offset < self.ring.store.block_len {
            self.ring
                .store
                .slots(self.block)
                .prefetch_for_read(self.block.first() + self.offset);
            self.ready = self
                .ring
                .stamped_end(self.block, self.offset..self.offset + 1);
            self.ready > self.offset
        } else {
            !self.seat.queue.is_empty() || self.seat.skipped.load(Relaxed)
        }
    }
}

/// The loop that every event goes through. As a function of its own it knows that nothing else
/// touches `listener`, and can keep the listener's state in registers.
#[inline(never)]
fn call_each<'a, E: 'a, L>(
    mut events: impl Iterator<Item = &'a E>,
    listener: &mut L,
    mut callback: impl FnMut(&mut L, &E),
    seat: &Seat,
    mut delivered: u64,
) {
    // A run may reach past a detach that came while it was being found, to slots that are vacant or
    // being swept. So this looks before it so much as borrows the next event.
    while !seat.wants_attention() {
        let Some(event) = events.next() else { return };
        callback(listener, event);
        delivered += 1;
        seat.meters.delivered.store(delivered, Relaxed);
    }
}

impl<E> Drop for Reader<E> {
    fn drop(&mut self) {
        self.ring.unseat(&self.seat);
        self.seat.set_cursor(u64::MAX);
        self.ring.let_go(self.block, false);
        while let Some(lease) = self.seat.queue.pop() {
            self.ring.let_go(lease.block, false);
        }
        self.ring.release_passed_events();
        self.seat.announce(|control| control.ended = true);
    }
}
