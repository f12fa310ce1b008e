//! Each listener's account: which events it has been delivered, has lost, and has yet to read.
//!
//! Posts keep no account. A dropping listener's losses are worked out when somebody asks, from its
//! cursor, its backlog and the position.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::consumer::Consumer;
use super::consumers::{Consumers, Entry};
use super::{Core, Ring};
use crate::bus::sync::lock;
use crate::bus::warnings::{LossReport, Reports, Warnings};
use crate::bus::{BusStats, ListenerStats, Overflow};

/// One listener's counts at one moment.
#[derive(Clone, Copy, Default)]
pub(crate) struct Counts {
    pub(crate) delivered: u64,
    /// Lost to overflow, or to the listener that it comes after.
    pub(crate) lost: u64,
    pub(crate) abandoned: u64,
    pub(crate) lag: u64,
    pub(crate) max_lag: u64,
    pub(crate) is_attached: bool,
}

impl Core {
    /// How many events the consumer has lost before `end` and has yet to pass as a gap.
    fn unpassed_losses(
        &self,
        consumers: &Consumers,
        entry: &Entry,
        position: u64,
        end: u64,
    ) -> u64 {
        let consumer = &*entry.consumer;
        if consumer.overflow == Overflow::Block {
            return 0;
        }
        let mut backlog = lock(&consumer.backlog);
        // SAFETY: entries are only ever seen under their own ring's lock, and this is the backlog of one.
        unsafe { self.fill_backlog(consumer, &mut backlog, position) };
        let in_table = match consumer.overflow {
            Overflow::DropOldest => backlog.table_from.max(self.oldest_kept(consumer, position)),
            _ => backlog.table_from,
        };
        // Relaxed: it is a statistic.
        let mut next = consumer
            .cursor
            .get()
            .max(consumer.reading_until.load(Relaxed))
            .max(consumer.reserved_until.load(Relaxed));
        let mut lost = 0;
        for kept in backlog
            .ranges()
            .take_while(|kept| kept.start < end)
            .chain(std::iter::once(in_table..u64::MAX))
        {
            let gap: Range<u64> = next..kept.start.clamp(next, end.max(next));
            lost += gap.end - gap.start - consumers.vital.within(gap).len() as u64;
            next = next.max(kept.end);
        }
        lost
    }

    /// The first event in the table that a `DropOldest` consumer has not lost.
    #[inline]
    pub(super) fn oldest_kept(&self, consumer: &Consumer, position: u64) -> u64 {
        position
            .saturating_sub(consumer.depth)
            .max(self.oldest_event())
    }

    fn counts(&self, consumers: &Consumers, entry: &Entry, position: u64) -> Counts {
        let (consumer, end) = (&*entry.consumer, entry.end.unwrap_or(position));
        let owed = end - entry.start;
        let mut delivered = consumer.cursor.get().wrapping_sub(entry.delivered_offset);
        let lost = match entry.abandoned {
            // The event that it is stuck in did reach it.
            true => {
                delivered += u64::from(consumer.is_reading());
                entry.skipped
            }
            false => entry.skipped + self.unpassed_losses(consumers, entry, position, end),
        };
        // The reader may have gone past `position` since that was read.
        let delivered = delivered.min(owed);
        let lost = lost.min(owed - delivered);
        let backlog = owed - delivered - lost;
        let (abandoned, lag) = if entry.abandoned {
            (backlog, 0)
        } else {
            (0, backlog)
        };
        Counts {
            delivered,
            lost,
            abandoned,
            lag,
            max_lag: consumer.cursor.note_lag(backlog),
            is_attached: entry.end.is_none(),
        }
    }

    fn current_counts(&self, consumers: &Consumers, consumer: &Consumer) -> Option<Counts> {
        let position = consumers.position(|| self.position());
        let entry = consumers.entries.get(&consumer.id)?;
        Some(self.counts(consumers, entry, position))
    }

    /// Fixes what a consumer has lost to overflow, before the rest is abandoned.
    pub(super) fn settle_losses(&self, consumers: &mut Consumers, consumer: &Consumer) {
        if let Some((counts, entry)) = self
            .current_counts(consumers, consumer)
            .zip(consumers.entry(consumer))
        {
            entry.skipped = counts.lost;
        }
    }

    /// Moves a consumer that has been detached and has ended to the totals of the departed.
    pub(super) fn remove_if_departed(&self, consumers: &mut Consumers, consumer: &Consumer) {
        let entry = consumers
            .entry(consumer)
            .filter(|entry| entry.departs && entry.needs_from.is_none());
        let Some((reported, counts)) = entry
            .map(|entry| entry.reported)
            .zip(self.current_counts(consumers, consumer))
        else {
            return;
        };
        consumers.entries.remove(&consumer.id);
        consumer.last_counts.get_or_init(|| counts);
        consumers
            .departed
            .add(&consumer.status.stats(consumer, counts));
        if consumers.unreported.add(
            &consumer.name,
            counts.lost.saturating_sub(reported),
            counts.lost,
        ) && !consumers.is_quiet
        {
            self.warnings.raise();
        }
    }

    pub(crate) fn listener_stats(&self, consumer: &Consumer) -> ListenerStats {
        let counts = self.current_counts(&self.consumers(), consumer);
        let counts = counts.or_else(|| consumer.last_counts.get().copied());
        consumer.status.stats(consumer, counts.unwrap_or_default())
    }

    pub(crate) fn stats(&self) -> BusStats {
        let consumers = self.consumers();
        let accepted = consumers.position(|| self.position());
        let counts = |entry: &Entry| {
            (
                Arc::clone(&entry.consumer),
                self.counts(&consumers, entry, accepted),
            )
        };
        let all: Vec<_> = consumers
            .entries
            .values()
            .map(|entry| counts(entry))
            .collect();
        let departed = consumers.departed;
        drop(consumers);
        BusStats {
            accepted,
            refused: self.rear.refused.load(Relaxed),
            listeners: all
                .iter()
                .map(|(consumer, counts)| consumer.status.stats(consumer, *counts))
                .collect(),
            departed,
        }
    }

    /// The bus's own counts, with these listeners'.
    pub(crate) fn stats_with(&self, listeners: Vec<ListenerStats>) -> BusStats {
        let consumers = self.consumers();
        BusStats {
            accepted: consumers.position(|| self.position()),
            refused: self.rear.refused.load(Relaxed),
            listeners,
            departed: consumers.departed,
        }
    }

    /// Has posts raise a warning once a dropping listener may have lost an event from `from` on.
    pub(super) fn watch_dropping_listeners(&self, consumers: &Consumers, from: u64) {
        let first_at_risk = |(needs_from, entry): (u64, &Entry)| match entry.consumer.overflow {
            _ if entry.end.is_some() => None,
            Overflow::Block => None,
            Overflow::DropOldest => Some(needs_from + entry.consumer.depth - self.depth),
            Overflow::DropNewest if self.budget.is_some() => Some(needs_from),
            Overflow::DropNewest => Some(entry.holds_until?.saturating_sub(self.depth)),
        };
        let is_watching = consumers.dropping > 0 && !consumers.is_quiet;
        let watched = is_watching
            .then(|| consumers.needs().find_map(first_at_risk))
            .flatten();
        // Relaxed: this only decides when a warning is looked for.
        self.rear
            .watched
            .store(watched.map_or(u64::MAX, |first| first.max(from)), Relaxed);
    }

    /// Returns the losses that no warning has told of, if it `may_report`. Unless it may and finds
    /// none, no more are looked for until the next call.
    fn take_losses(&self, may_report: bool) -> LossReport {
        let mut consumers = self.consumers();
        let position = consumers.position(|| self.position());
        let mut report = LossReport::default();
        if may_report {
            consumers.refresh_all();
            let lost = |entry: &Entry| self.counts(&consumers, entry, position).lost;
            let totals: Vec<_> = consumers
                .entries
                .values()
                .map(|entry| lost(entry))
                .collect();
            report = std::mem::take(&mut consumers.unreported);
            for (entry, total) in consumers.entries.values_mut().zip(totals) {
                report.add(
                    &entry.consumer.name,
                    total.saturating_sub(entry.reported),
                    total,
                );
                entry.reported = entry.reported.max(total);
            }
        }
        consumers.is_quiet = !may_report || report.worst.is_some();
        self.watch_dropping_listeners(
            &consumers,
            position.saturating_sub(self.depth).max(self.oldest_event()),
        );
        report
    }
}

impl<E> Reports for Ring<E> {
    fn warnings(&self) -> &Warnings {
        &self.warnings
    }

    fn take_losses(&self, may_report: bool) -> LossReport {
        self.core.take_losses(may_report)
    }
}
