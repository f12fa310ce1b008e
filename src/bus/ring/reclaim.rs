//! Dropping payloads and freeing blocks.
//!
//! Whoever lets go of a block last drops the events left in it. A sweep drops a held block's leading
//! events earlier, once every listener is past them.

use std::mem::needs_drop;
use std::ops::Range;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::task::Waker;

use super::Ring;
use super::roster::Roster;
use super::store::BlockId;
use crate::bus::contain::{Inside, contain};
use crate::bus::log;
use crate::bus::semaphore::Registration;
use crate::bus::wait::Step;

/// The low half of `Block::holders` counts holds. The high half counts readers that have seen every
/// stamp, which saves the others from checking them.
const SAW_ALL: u64 = 1 << 32;
const HOLDS: u64 = SAW_ALL - 1;

/// Slots whose events this thread has undertaken to drop, with a hold on their block.
struct Sweep {
    block: BlockId,
    slots: Range<usize>,
}

impl<E> Ring<E> {
    /// Whether some reader has seen all the stamps of a block that the caller holds.
    pub(super) fn is_known_whole(&self, block: BlockId) -> bool {
        // Acquire: takes that reader's view of the events from the Release in `drop_hold`.
        self.store.block(block).holders.load(Acquire) >= SAW_ALL
    }

    /// If this was the last hold, says whether the block is known to be whole.
    fn drop_hold(&self, block: BlockId, saw_all: bool) -> Option<bool> {
        let change = if saw_all { SAW_ALL - 1 } else { u64::MAX };
        // Release, and Acquire for the last holder: every holder's reads come before the drops.
        let left = self
            .store
            .block(block)
            .holders
            .fetch_add(change, AcqRel)
            .wrapping_add(change);
        (left & HOLDS == 0).then_some(left >= SAW_ALL)
    }

    /// Gives up a hold. It may run destructors, so never call it in the turn.
    pub(super) fn let_go(&self, block: BlockId, saw_all: bool) {
        if let Some(whole) = self.drop_hold(block, saw_all) {
            self.bury(block, whole);
        }
    }

    /// Gives up a hold, and leaves the block's events for the next opener to drop. In a stream, memory
    /// that is freed on the core that allocates it spares that core a cache miss for each event.
    pub(super) fn leave_to_posters(&self, block: BlockId, saw_all: bool) {
        if self.drop_hold(block, saw_all).is_some() {
            self.roster.with(|roster| roster.orphans.push_back(block));
            self.reclaimed.signal();
        }
    }

    /// Gives up a hold in the turn. Returns the block if it has to be buried later.
    pub(super) fn let_go_in_turn(&self, block: BlockId) -> Option<BlockId> {
        if self.drop_hold(block, false)? && !needs_drop::<E>() {
            self.store.put_free(block);
            return None;
        }
        Some(block)
    }

    /// Empties and frees a block that nobody holds. If a poster has yet to stamp a slot in it, it
    /// becomes an orphan instead, so that nobody waits for that poster.
    fn bury(&self, id: BlockId, whole: bool) {
        let block = self.store.block(id);
        let left = block.swept.load(Relaxed) as usize..block.len.load(Relaxed) as usize;
        if whole || self.stamped_end(id, left.clone()) == left.end {
            // SAFETY: these are stamped and unswept, and with no holder there is no reader or sweeper.
            unsafe { self.drop_events(id, left) };
            self.store.put_free(id);
        } else {
            self.roster.with(|roster| roster.orphans.push_back(id));
        }
        if needs_drop::<E>() {
            self.reclaimed.signal();
        }
    }

    pub(crate) fn bury_orphans(&self) {
        self.bury_oldest_orphans(usize::MAX);
    }

    pub(super) fn bury_oldest_orphans(&self, mut tries: usize) {
        while tries > 0 {
            let (orphan, others) = self
                .roster
                .with(|roster| (roster.orphans.pop_front(), roster.orphans.len()));
            let Some(orphan) = orphan else { return };
            self.bury(orphan, self.is_known_whole(orphan));
            tries = others.min(tries - 1);
        }
    }

    /// The first of `slots` that is not stamped, or their end.
    #[inline]
    pub(super) fn stamped_end(&self, block: BlockId, slots: Range<usize>) -> usize {
        let lap = self.store.block(block).lap.load(Relaxed);
        slots.start + self.store.slots(block).stamped(block.slots(slots), lap)
    }

    /// # Safety
    /// The slots are known to be stamped, nobody will read them again, and nobody else drops them.
    unsafe fn drop_events(&self, block: BlockId, slots: Range<usize>) {
        if needs_drop::<E>() && !slots.is_empty() {
            let (shelf, mut left) = (self.store.slots(block), block.slots(slots.clone()));
            // SAFETY: the caller's promise. After a panic, `left` is past the slot that panicked.
            let drop_event = |slot| unsafe { shelf.drop_event(slot) };
            self.run_destructors(|| left.by_ref().for_each(drop_event));
            // Release: pairs with the Acquire in `find_unreleased`, so a flush sees what the drops did.
            self.store
                .block(block)
                .gone
                .fetch_add(slots.len() as u32, Release);
        }
    }

    /// Calls `drop_rest` until it returns without a panic.
    pub(super) fn run_destructors(&self, mut drop_rest: impl FnMut()) {
        let _inside = Inside::enter(self.id(), None);
        while let Err(panic) = contain(&mut drop_rest) {
            log::destructor_panicked(&panic);
        }
    }

    /// Drops the orphans' events, and those of the open block that every listener is past. Returns false
    /// if an orphan still waits for its poster.
    pub(super) fn release_passed_events(&self) -> bool {
        if !needs_drop::<E>() {
            return true;
        }
        let begin = |roster: &mut Roster| {
            (
                self.begin_sweep(roster, self.peek().block()).0,
                roster.orphans.is_empty(),
            )
        };
        let (sweep, no_orphans) = self.roster.with(begin);
        sweep.into_iter().for_each(|sweep| self.finish_sweep(sweep));
        no_orphans || {
            self.bury_orphans();
            self.roster.with(|roster| roster.orphans.is_empty())
        }
    }

    /// Undertakes to drop the leading events of a held block that every listener is past. Also says
    /// whether an unstamped slot cut that short.
    fn begin_sweep(&self, roster: &mut Roster, id: BlockId) -> (Option<Sweep>, bool) {
        let block = self.store.block(id);
        let (base, first) = (block.base.load(Relaxed), block.swept.load(Relaxed) as usize);
        let passed = self
            .position(roster)
            .min(base + u64::from(block.len.load(Relaxed)));
        let Some(passed) = lowest_cursor(roster, base + first as u64..passed) else {
            return (None, false);
        };
        let passed = (passed - base) as usize;
        let end = self.stamped_end(id, first..passed);
        // Relaxed: it adds a hold only while there is one, and the cursors have ordered the reads.
        let held = |holders| (holders & HOLDS > 0).then_some(holders + 1);
        let sweep = (end > first && block.holders.fetch_update(Relaxed, Relaxed, held).is_ok())
            .then(|| {
                block.swept.store(end as u32, Relaxed);
                Sweep {
                    block: id,
                    slots: first..end,
                }
            });
        (sweep, end < passed)
    }

    fn finish_sweep(&self, sweep: Sweep) {
        // SAFETY: `begin_sweep` saw these stamped and every cursor past them, and moved `swept` past
        // them in the turn. A listener that joins later starts at or after the position it read.
        unsafe { self.drop_events(sweep.block, sweep.slots) };
        self.reclaimed.signal();
        self.let_go(sweep.block, false);
    }

    /// A flush's last step: done when every event before `target` that no listener can reach is gone.
    pub(crate) fn poll_released(
        &self,
        target: u64,
        registration: &mut Registration,
        waker: Option<&Waker>,
    ) -> Step<()> {
        if !needs_drop::<E>() {
            return Step::Done(());
        }
        self.bury_orphans();
        loop {
            // After the destructors, not before: one that parks this thread would use up its wake.
            if let Some(waker) = waker {
                registration.register(&self.reclaimed, waker);
            }
            let (sweep, step) = self
                .roster
                .with(|roster| self.find_unreleased(roster, target));
            let Some(sweep) = sweep else { return step };
            self.finish_sweep(sweep);
        }
    }

    /// Finds events before `target` for this thread to drop, or else says what there is to wait for.
    fn find_unreleased(&self, roster: &mut Roster, target: u64) -> (Option<Sweep>, Step<()>) {
        let mut step = Step::Done(());
        for id in self.store.all_blocks() {
            let block = self.store.block(id);
            // Acquire: pairs with the Release in `drop_events`.
            let (base, gone) = (block.base.load(Relaxed), block.gone.load(Acquire));
            if base >= target || gone == block.len.load(Relaxed) {
                continue;
            }
            let swept = block.swept.load(Relaxed);
            let (sweep, unstamped) = if base + u64::from(swept) < target {
                self.begin_sweep(roster, id)
            } else {
                (None, false)
            };
            if sweep.is_some() {
                return (sweep, step);
            } else if unstamped || roster.orphans.contains(&id) {
                return (None, Step::Nap);
            } else if gone != swept || block.holders.load(Relaxed) & HOLDS == 0 {
                // Another thread is dropping them, and will signal.
                step = Step::Sleep;
            }
        }
        (None, step)
    }
}

/// How far into `events`, which lie in one block, all its readers are; `None` if one is not into them.
fn lowest_cursor(roster: &mut Roster, events: Range<u64>) -> Option<u64> {
    if !roster.started || events.is_empty() {
        return None;
    }
    let (count, mut lowest) = (roster.members.len(), events.end);
    // Starting at the last laggard keeps a thousand receivers from each asking a thousand.
    for index in (0..count).map(|step| (roster.laggard + step) % count) {
        let member = &roster.members[index];
        let cursor = member.seat.cursor();
        if member
            .ledger
            .end
            .is_none_or(|end| end > cursor.max(events.start))
        {
            lowest = lowest.min(cursor);
            if lowest <= events.start {
                roster.laggard = index;
                return None;
            }
        }
    }
    Some(lowest)
}
