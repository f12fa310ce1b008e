//! Dropping the events that no listener needs any more, while their block is still in use.
//!
//! A sweep works out under the lock which events nobody needs, and drops them outside it. Each event
//! is claimed in its slot first, so sweeps may overlap. Types without a destructor skip the dropping.

use std::ops::Range;
use std::ptr::NonNull;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::Instant;

use super::Core;
use super::block::{Block, Dropping, Header};
use super::consumer::Consumer;
use super::consumers::Consumers;
use super::garbage::{Collector, drop_events};
use super::vital::Vital;
use crate::bus::callback::{Inside, contain};
use crate::bus::sync::MutexGuard;
use crate::bus::wait::has_passed;

/// A sweep looks past at most this many stalled listeners, so that its cost does not grow with their
/// number. With more of them, later events stay until they leave the window or a flush drops them.
const MAX_PASSED_OVER: usize = 32;

/// The events that nobody needs: those of a range, apart from some that listeners still do.
struct Unneeded {
    events: Range<u64>,
    /// In the order of their starts. They may overlap.
    except: Vec<Range<u64>>,
}

impl Unneeded {
    fn within(&self, bounds: Range<u64>) -> impl Iterator<Item = Range<u64>> {
        let (mut next, end) = (
            bounds.start.max(self.events.start),
            bounds.end.min(self.events.end),
        );
        let needed = self.except.iter().cloned().chain(std::iter::once(end..end));
        needed.filter_map(move |needed| {
            let before = next..needed.start.min(end);
            next = next.max(needed.end);
            (!before.is_empty()).then_some(before)
        })
    }
}

/// How much a sweep is to do.
#[derive(Clone, Copy)]
pub(super) struct Extent {
    /// It goes over the events from this one on again, since somebody may have needed them last time.
    pub(super) from: u64,
    /// It drops no event from this one on. With 0 it leaves everything to the posters.
    pub(super) until: u64,
    pub(super) deadline: Option<Instant>,
}

impl Core {
    /// The first event of the history that the bus keeps.
    fn history_start(&self, consumers: &Consumers, position: u64) -> u64 {
        match consumers.end {
            _ if !self.has_started() => 0,
            Some(end) => end,
            None => position.saturating_sub(self.history),
        }
    }

    /// Finds the events that every listener is past, and lets posts reuse their blocks.
    fn plan_sweep(&self, consumers: &Consumers, position: u64) -> Unneeded {
        let (mut passed, mut except) = (self.history_start(consumers, position), Vec::new());
        for (passed_over, (from, entry)) in consumers.needs().enumerate() {
            match entry.holds_until.filter(|&until| until <= position) {
                _ if from >= passed => break,
                // It holds its own blocks and needs no later event, so it is not in the others' way.
                Some(until) if passed_over < MAX_PASSED_OVER => {
                    except.extend(self.has_destructor().then_some(from..until))
                }
                _ => passed = from,
            }
        }
        // Relaxed: it is written only under the lock.
        if passed > self.rear.passed.load(Relaxed) {
            // Release: pairs with the Acquire in `known_floor` and `advance_window`.
            self.rear.passed.store(passed, Release);
        }
        Unneeded {
            events: consumers.swept..passed,
            except,
        }
    }

    fn take_passed_vital(
        &self,
        consumers: &mut Consumers,
        position: u64,
        until: u64,
    ) -> Vec<Vital> {
        let Some(oldest) = consumers.vital.oldest() else {
            return Vec::new();
        };
        let kept_from = match self.has_started() {
            true => self
                .history_start(consumers, position)
                .max(self.oldest_event()),
            false => 0,
        };
        let needed_from = consumers
            .needing_vital(oldest)
            .next()
            .map_or(u64::MAX, |(from, _)| from);
        consumers
            .vital
            .take_before(kept_from.min(needed_from).min(until))
    }

    /// Takes note of a consumer's cursor, and sweeps.
    pub(super) fn sweep_behind(&self, consumer: &Consumer, extent: Extent) {
        let mut consumers = self.consumers();
        consumers.refresh(consumer.id);
        let position = consumers.position(|| self.position());
        let end = consumers
            .entry(consumer)
            .and_then(|entry| entry.end)
            .unwrap_or(position);
        consumer.cursor.note_lag(
            end.saturating_sub(consumer.cursor.get())
                .min(consumer.depth),
        );
        // Relaxed: a post that has raised a warning has cleared it, until the reporter has looked.
        if self.rear.watched.load(Relaxed) != u64::MAX {
            self.watch_dropping_listeners(&consumers, 0);
        }
        self.sweep_within(consumers, position, extent);
    }

    /// Drops the events that nobody needs, until the deadline.
    pub(crate) fn sweep(&self, deadline: Option<Instant>) {
        self.sweep_again(u64::MAX, deadline);
    }

    pub(super) fn sweep_again(&self, from: u64, deadline: Option<Instant>) {
        let consumers = self.consumers();
        let position = consumers.position(|| self.position());
        self.sweep_within(
            consumers,
            position,
            Extent {
                from,
                until: u64::MAX,
                deadline,
            },
        );
    }

    fn sweep_within(
        &self,
        mut consumers: MutexGuard<'_, Consumers>,
        position: u64,
        extent: Extent,
    ) {
        let Extent {
            from,
            until,
            deadline,
        } = extent;
        let mut unneeded = self.plan_sweep(&consumers, position);
        let vital = self.take_passed_vital(
            &mut consumers,
            position,
            if until == 0 { u64::MAX } else { until },
        );
        unneeded.events = unneeded.events.start.min(from)..unneeded.events.end.min(until);
        consumers.swept = consumers.swept.max(unneeded.events.end);
        drop(consumers);
        self.drop_vital(vital);
        if until == 0 || !self.has_destructor() {
            return;
        }
        let (store, _inside) = (&self.table.store, Inside::destructors(self.id()));
        for events in
            self.segments_of(unneeded.events.start.max(self.oldest_event())..unneeded.events.end)
        {
            if let Some(block) = self.table.get(self.geometry.number_of(events.start)) {
                // SAFETY: nobody needed these events under the lock, and needs only begin later.
                if !unsafe { self.drop_unneeded(block.block(), &unneeded, deadline) } {
                    // Some may be unstamped, so the next sweep goes over them again.
                    let mut consumers = self.consumers();
                    consumers.swept = consumers.swept.min(events.start);
                }
            }
        }
        if until == u64::MAX {
            // A thread that is suspended in an eviction has yet to give that weight back to a budget, and
            // a post would be refused for it. So there the posts evict.
            if self.budget.is_none() {
                // SAFETY: `plan_sweep` ends the range at the position or before it.
                unsafe { self.evict_before(self.geometry.number_of(unneeded.events.end)) };
            }
            let collector = Collector {
                deadline,
                on_panic: &|panic| self.warnings.destructor_panicked(panic),
            };
            store.revisit_unfinished(Some(collector));
            // Posts may go on making garbage, so this takes on no more than there can be now.
            let mut left = self.geometry.first_of(store.slabs.count());
            while store.has_garbage() && left > 0 && !has_passed(deadline) {
                let slots = if deadline.is_some() {
                    1
                } else {
                    self.geometry.len
                };
                store.collect(slots, collector);
                left = left.saturating_sub(slots as u64);
            }
        }
    }

    fn drop_vital(&self, events: Vec<Vital>) {
        let Some(first) = events.first().map(|vital| vital.sequence) else {
            return;
        };
        self.admit_waiting_vital_posts();
        events
            .into_iter()
            .for_each(|vital| self.run_destructor(vital));
        self.consumers()
            .vital
            .being_dropped
            .retain(|&other| other != first);
    }

    /// Drops something that holds an event, as one of this bus's destructors.
    pub(super) fn run_destructor<T>(&self, value: T) {
        let _inside = Inside::destructors(self.id());
        contain(|| drop(value)).unwrap_or_else(|panic| self.warnings.destructor_panicked(panic));
    }

    /// Drops a block's unneeded events. Returns whether they are all gone: some may be unstamped, or
    /// in another thread's hands, or left at the deadline.
    ///
    /// # Safety
    /// No listener reads the `unneeded` events of this ring any more.
    unsafe fn drop_unneeded(
        &self,
        block: Block<'_>,
        unneeded: &Unneeded,
        deadline: Option<Instant>,
    ) -> bool {
        let (first, stamped) = (block.first(), block.stamped_from(0));
        let on_panic = |panic| self.warnings.destructor_panicked(panic);
        let mut are_gone = true;
        for events in unneeded.within(first..first.saturating_add(self.geometry.len as u64)) {
            let slots = (events.start - first) as usize..(events.end - first) as usize;
            for slot in slots.start..slots.end.min(stamped) {
                if !block.is_empty(slot) && !has_passed(deadline) {
                    // SAFETY: the slot is stamped, and the caller's promise.
                    unsafe { drop_events(block, slot..slot + 1, Dropping::Shared, &on_panic) };
                }
                are_gone &= block.is_empty(slot);
            }
            are_gone &= slots.end <= stamped;
        }
        are_gone
    }

    /// A flush's last step. Drops the events before `target` that no listener can reach, and returns
    /// whether they are all gone. It never runs, or waits for, a later event's destructor.
    pub(crate) fn release_before(&self, target: u64, deadline: Option<Instant>) -> bool {
        if !self.has_destructor() {
            return true;
        }
        let mut consumers = self.consumers();
        consumers.refresh_all();
        let position = consumers.position(|| self.position());
        let end = target.min(self.history_start(&consumers, position));
        let needs = consumers.needs().take_while(|(from, _)| *from < end);
        let except: Vec<_> = needs
            .map(|(from, entry)| from..entry.holds_until.unwrap_or(u64::MAX))
            .collect();
        let all_until = except.first().map_or(end, |needed| needed.start);
        let unneeded = Unneeded {
            events: consumers.released..end,
            except,
        };
        let mut are_gone = consumers
            .vital
            .being_dropped
            .iter()
            .all(|&first| first >= end);
        let vital = self.take_passed_vital(&mut consumers, position, end);
        drop(consumers);
        self.drop_vital(vital);
        let _inside = Inside::destructors(self.id());
        for (block, header) in self.table.store.slabs.all() {
            // SAFETY: nobody needed these events under the lock, and the block is this ring's.
            are_gone &= unsafe { self.release_block(block, header, &unneeded, deadline) };
        }
        if are_gone {
            let mut consumers = self.consumers();
            consumers.released = consumers.released.max(all_until);
        }
        are_gone
    }

    /// # Safety
    /// The block is this ring's, and no listener reads the `unneeded` events any more.
    unsafe fn release_block(
        &self,
        pointer: NonNull<Header>,
        header: &Header,
        unneeded: &Unneeded,
        deadline: Option<Instant>,
    ) -> bool {
        let (store, len) = (&self.table.store, self.geometry.len);
        // Acquire: if the block has been freed or reused, takes its destructors' effects from the
        // Release in `Store::free` or `Store::take`.
        let first = header.first.load(Acquire);
        if unneeded
            .within(first..first.saturating_add(len as u64))
            .next()
            .is_none()
        {
            return true;
        }
        // SAFETY: the caller's promise.
        if let Some(block) = unsafe { store.try_reference(pointer) } {
            // SAFETY: the caller's promise.
            return unsafe { self.drop_unneeded(block.block(), unneeded, deadline) };
        }
        // SAFETY: the caller's promise.
        let Some(weak) = (unsafe { store.try_weak_reference(pointer) }) else {
            return false;
        };
        let end = unneeded.events.end.saturating_sub(weak.block().first());
        let collector = Collector {
            deadline,
            on_panic: &|panic| self.warnings.destructor_panicked(panic),
        };
        weak.as_garbage()
            .is_some_and(|garbage| garbage.collect_before(end.min(len as u64) as usize, collector))
    }
}
