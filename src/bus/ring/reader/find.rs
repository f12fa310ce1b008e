//! Finding what stands at a reader's position: events, a gap, or nothing yet.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::{Next, Reader};
use crate::bus::Overflow;
use crate::bus::ring::sys::prefetch;
use crate::bus::ring::vital::Vital;
use crate::bus::sync::lock;

impl<E> Reader<E> {
    /// Looks at the next event, without waiting and without moving.
    #[inline]
    pub(crate) fn next(&mut self) -> Next {
        let found = self.find();
        // A scan may have gone past a detach that came meanwhile, to slots that are empty or being
        // swept. Their stamps bring the flag with them, so this looks at it after the scan.
        if self.cursor().has_control() {
            self.forget_ready();
            return Next::Control;
        }
        match found {
            Next::Events(_) => self.plan_plain_moves(),
            _ if self.pins_briefly => self.unpin_block(),
            _ => {}
        }
        found
    }

    #[inline]
    fn find(&mut self) -> Next {
        if self.next >= self.end {
            return Next::End;
        } else if self.is_abandoned {
            self.forget_ready();
            return Next::Gap(self.end - self.next);
        } else if !self.has_started {
            return Next::Nothing;
        } else if self.vital.is_some() {
            return Next::Events(1);
        }
        if let Some(kept_from) = self.lapped_until() {
            return self.lost_until(kept_from);
        }
        if self.next < self.ready {
            return Next::Events(self.ready());
        }
        self.pin_and_scan()
    }

    #[inline]
    pub(super) fn pin_and_scan(&mut self) -> Next {
        if self.next >= self.block_end {
            if let Some(other) = self.pin_block() {
                return other;
            }
        }
        self.scan()
    }

    /// Finds how many events of the block are ready.
    #[inline]
    fn scan(&mut self) -> Next {
        let geometry = &self.ring.geometry;
        let block = self
            .block
            .block()
            .expect("`block_end` is ahead only while there is a block");
        let (slot, first) = (
            geometry.slot_of(self.next),
            self.next & !(geometry.mask as u64),
        );
        if self.scanned <= self.next {
            let from = (self.scanned.max(first) - first) as usize;
            if !block.looks_stamped(from) {
                // This keeps the awaited event's line coming, so that its miss overlaps the stamp's.
                prefetch::<false>(self.origin.wrapping_add(self.next as usize).cast());
                return Next::Nothing;
            }
            self.scanned = first + block.stamped_from(from) as u64;
            self.cursor().note_lag(
                self.scanned
                    .min(self.end)
                    .saturating_sub(self.next)
                    .min(self.consumer.depth),
            );
        }
        let end = self.scanned.min(self.block_end).min(self.end);
        let end = end.min(self.next + self.ring.segment);
        if end <= self.next {
            return Next::Nothing;
        }
        self.ready = match block.first_vital(slot..(end - first) as usize) {
            Some(vital) if vital == slot => return self.lost_until(self.next + 1),
            Some(vital) => first + vital as u64,
            None => end,
        };
        Next::Events(self.ready())
    }

    /// Takes a reference to the next event's block, or else says what there is instead.
    #[inline(never)]
    fn pin_block(&mut self) -> Option<Next> {
        self.release_block();
        let (ring, next) = (&*self.ring, self.next);
        if next >= self.table_from {
            let Some(block) = ring.table.get(ring.geometry.number_of(next)) else {
                let kept_from = match self.loses_oldest {
                    true => self.first_kept(),
                    false => ring.oldest_event(),
                };
                return Some(if next < kept_from {
                    self.lost_until(kept_from)
                } else {
                    Next::Nothing
                });
            };
            self.block.set(Some(block));
            self.block_end = ring.geometry.end_of_block(next);
        } else {
            if self.consumer.overflow == Overflow::DropNewest && ring.budget.is_none() {
                ring.reserve_blocks(&self.consumer);
            }
            let (horizon, mut backlog) = (self.horizon(), lock(&self.consumer.backlog));
            // SAFETY: the consumer is of this ring, and this is its backlog.
            unsafe { ring.fill_backlog(&self.consumer, &mut backlog, horizon) };
            backlog.forget_before(self.cursor().get());
            let held = backlog.first_from(next);
            let kept_from = held.as_ref().map(|held| held.events.start);
            let Some(held) = held.filter(|held| held.events.start <= next) else {
                drop(backlog);
                let kept_from = kept_from.unwrap_or(self.table_from).min(horizon);
                return Some(if next < kept_from {
                    self.lost_until(kept_from)
                } else {
                    Next::Nothing
                });
            };
            held.begun = true;
            self.block.set(held.block.share());
            self.block_end = held.events.end;
        }
        let block = self.block.block()?.pointer.as_ptr();
        let event = ring.geometry.event::<E>(block, ring.geometry.slot_of(next));
        self.origin = event.wrapping_sub(next as usize);
        None
    }

    /// The slots up to `end` have nothing for this reader. Finds the gap, or a vital event in it.
    #[cold]
    fn lost_until(&mut self, end: u64) -> Next {
        self.unpin_block();
        let gap = self.next..end.min(self.end);
        // Relaxed: whatever told of these events has published it.
        let consumers = self
            .ring
            .has_had_vital
            .load(Relaxed)
            .then(|| self.ring.consumers());
        let Some(vital) = consumers
            .as_ref()
            .and_then(|all| all.vital.within(gap.clone()).next())
        else {
            return Next::Gap(gap.end - gap.start);
        };
        if vital.sequence > self.next {
            return Next::Gap(vital.sequence - self.next);
        }
        let event = Arc::clone(&vital.event);
        self.origin = Arc::as_ptr(&event)
            .cast::<E>()
            .wrapping_sub(self.next as usize);
        (self.vital, self.ready) = (Some(Vital { event, ..*vital }), self.next + 1);
        Next::Events(1)
    }
}
