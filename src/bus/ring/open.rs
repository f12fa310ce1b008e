//! Opening the next block: the check for room, the fan-out and the overflow policies.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, Release};

use super::roster::{Member, Roster};
use super::seat::Lease;
use super::store::{BlockId, Store};
use super::tail::Tail;
use super::{Claim, Refusal, Ring, Seat};
use crate::bus::Overflow;
use crate::bus::sync::now;

/// What an opener does after it has left the turn and published its events.
#[derive(Clone, Copy, Default)]
pub(super) struct Chores {
    /// How many orphans to bury: as many as it made, and one that a reader left.
    orphans: usize,
    report_drops: bool,
}

impl<E> Store<E> {
    /// Readies a free block for its next lap, and gives the tail that opens it.
    pub(super) fn prepare(&self, id: BlockId, base: u64, holders: u64) -> Tail {
        // Relaxed: the listeners' queues and `swap_tail` publish all of this.
        let block = self.block(id);
        let lap = block.lap.load(Relaxed) ^ 1;
        block.lap.store(lap, Relaxed);
        block.base.store(base, Relaxed);
        block.len.store(self.block_len as u32, Relaxed);
        block.swept.store(0, Relaxed);
        block.gone.store(0, Relaxed);
        block.holders.store(holders, Relaxed);
        Tail::at_start_of(id, lap)
    }
}

impl<E> Ring<E> {
    /// Opens the next block and claims its first `wanted` slots. `None` if another poster was first.
    pub(super) fn open_next(&self, wanted: usize) -> Result<Option<Claim<'_, E>>, Refusal> {
        self.roster.with(|roster| {
            let full = self.peek();
            if roster.end.is_some() {
                return Err(Refusal::Stopped);
            } else if full.offset() < self.store.block_len {
                return Ok(None);
            }
            self.check_room(roster)?;

            let (block, orphans_before) = (self.store.take_free(), roster.orphans.len());
            self.store
                .slots(block)
                .prefetch_for_write(block.first(), self.prefetch_distance);
            roster.open_base += self.store.block_len as u64;
            let listeners = roster
                .members
                .iter()
                .filter(|member| member.ledger.is_open())
                .count();
            let holders = 1 + usize::from(!roster.started) + listeners;
            let opened = self.store.prepare(block, roster.open_base, holders as u64);
            if !roster.started {
                roster.early.push(block);
            }
            let Roster {
                members,
                orphans,
                open_base,
                ..
            } = roster;
            let mut report_drops = false;
            for member in members.iter_mut().filter(|member| member.ledger.is_open()) {
                if let Some(lost) = self.offer(member, block, *open_base) {
                    orphans.extend(self.let_go_in_turn(lost));
                    member.report_due |= member.ledger.drop_reports.admits(now());
                    report_drops |= member.report_due;
                }
            }
            let old = self.swap_tail(full, opened.with_offset(wanted));
            orphans.extend(self.let_go_in_turn(old.block()));
            let chores = Chores {
                orphans: orphans.len() - orphans_before.saturating_sub(1),
                report_drops,
            };
            Ok(Some(Claim {
                ring: self,
                tail: opened.with_flags_of(old),
                len: wanted,
                chores,
            }))
        })
    }

    fn check_room(&self, roster: &mut Roster) -> Result<(), Refusal> {
        if roster.early.len() >= self.queue_len {
            return Err(Refusal::NotStarted);
        }
        let position = roster.open_base + self.store.block_len as u64;
        let Some(full) = roster
            .members
            .iter_mut()
            .find(|member| member.holds_up_posts())
        else {
            return Ok(());
        };
        // Samples its lag at the peak.
        full.ledger.balance(&full.seat, position);
        Err(Refusal::Full(Arc::clone(&full.seat)))
    }

    /// Gives a listener its hold on the new block. Returns the hold that overflow costs it, if any.
    fn offer(&self, member: &mut Member, block: BlockId, base: u64) -> Option<BlockId> {
        let Member { seat, ledger, .. } = member;
        let lease = Lease { block, start: 0 };
        if seat.overflow == Overflow::DropOldest {
            let oldest = seat.queue.force_push(lease)?;
            ledger.balance(seat, base);
            ledger.lose(self.store.block_len as u64);
            Some(oldest.block)
        } else if seat.queue.push(lease).is_ok() {
            ledger.resume(base);
            None
        } else {
            ledger.balance(seat, base);
            ledger.skipped_since.get_or_insert(base);
            // Relaxed: a reader that misses it sees the tail move, and looks again.
            seat.skipped.store(true, Relaxed);
            Some(block)
        }
    }

    /// Points the tail at a new block, keeping its flags. Returns the old tail.
    fn swap_tail(&self, mut old: Tail, new: Tail) -> Tail {
        // Release: hands the emptied block to the Acquire in `advance`.
        while let Err(word) =
            self.tail
                .compare_exchange(old.0, new.with_flags_of(old).0, Release, Relaxed)
        {
            old = Tail(word);
        }
        old
    }

    #[inline]
    pub(super) fn do_chores(&self, chores: Chores) {
        if chores.report_drops {
            self.report_drops();
        }
        if chores.orphans > 0 {
            self.bury_oldest_orphans(chores.orphans);
        }
    }

    /// Whether a post would be refused because of this listener. Asked in the turn, so that an opener
    /// that has refilled its queue has also moved the tail.
    pub(crate) fn is_held_up_by(&self, seat: &Seat) -> bool {
        self.roster.with(|roster| {
            self.peek().offset() >= self.store.block_len
                && roster
                    .member(seat)
                    .is_some_and(|member| member.holds_up_posts())
        })
    }
}
