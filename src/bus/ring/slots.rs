//! Events' places, and the stamps that say they have been written.
//!
//! The stamps lie apart from the events, 64 to a cache line, so that a reader finds a run of events
//! without touching them, and no line that moves between cores is part padding.

use std::collections::TryReserveError;
use std::mem::MaybeUninit;
use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::bus::sync::{AtomicU8, UnsafeCell};

/// Every slot is stamped each time its block is used, so one alternating bit tells old from new.
const LAP: u8 = 1;
/// Stamped, but without an event: nobody was listening.
const VACANT: u8 = 2;

const CACHE_LINE: usize = 64;
/// The most of one event that is fetched ahead; the processor streams the rest of a larger one.
const PREFETCH_LIMIT: usize = 512;

pub(super) struct Slots<E> {
    events: Box<[UnsafeCell<MaybeUninit<E>>]>,
    stamps: Box<[AtomicU8]>,
}

// SAFETY: one poster writes an event (`Send`), readers share it (`Sync`), and one thread drops it
// (`Send`); the callers of the methods below keep those three apart.
unsafe impl<E: Send + Sync> Sync for Slots<E> {}

impl<E> Slots<E> {
    pub(super) const BYTES_EACH: usize = size_of::<E>() + 1;

    pub(super) fn new(count: usize) -> Result<Self, TryReserveError> {
        let mut events = Vec::new();
        events.try_reserve_exact(count)?;
        events.resize_with(count, || UnsafeCell::new(MaybeUninit::uninit()));
        Ok(Self {
            events: events.into(),
            stamps: (0..count).map(|_| AtomicU8::new(0)).collect(),
        })
    }

    /// # Safety
    /// The slot exists, and the caller claimed it in this lap and has not stamped it.
    #[inline]
    pub(super) unsafe fn publish(&self, slot: usize, event: E, lap: u8) {
        // SAFETY: the caller's promise.
        let (cell, stamp) = unsafe {
            (
                self.events.get_unchecked(slot),
                self.stamps.get_unchecked(slot),
            )
        };
        // SAFETY: a claimed slot is its poster's alone until it is stamped.
        cell.with_mut(|place| unsafe { place.cast::<E>().write(event) });
        // Release: hands the event to the Acquire in `stamped`.
        stamp.store(lap, Release);
    }

    /// # Safety
    /// The caller claimed the slots in this lap and has not stamped them, and has an event for each.
    #[inline]
    pub(super) unsafe fn publish_all(
        &self,
        slots: Range<usize>,
        events: impl Iterator<Item = E>,
        lap: u8,
    ) {
        for (cell, event) in self.events[slots.clone()].iter().zip(events) {
            // SAFETY: as in `publish`.
            cell.with_mut(|place| unsafe { place.cast::<E>().write(event) });
        }
        // Release: as in `publish`.
        self.stamps[slots]
            .iter()
            .for_each(|stamp| stamp.store(lap, Release));
    }

    pub(super) fn leave_vacant(&self, slots: Range<usize>, lap: u8) {
        // Release: there is no event, but a reader that was just detached has to get the call for
        // attention with the stamp, through the Acquire in `stamped`.
        self.stamps[slots]
            .iter()
            .for_each(|stamp| stamp.store(lap | VACANT, Release));
    }

    /// How many of `slots`, from the first on, are stamped.
    #[inline]
    pub(super) fn stamped(&self, slots: Range<usize>, lap: u8) -> usize {
        // Acquire: takes the event from the Release in `publish`.
        let is_new = |stamp: &AtomicU8| stamp.load(Acquire) & LAP == lap;
        let stamps = &self.stamps[slots];
        // Eight to a turn of the loop, which otherwise costs more than the loads.
        let whole = 8 * stamps
            .chunks_exact(8)
            .take_while(|eight| eight.iter().all(is_new))
            .count();
        whole
            + stamps[whole..]
                .iter()
                .take_while(|stamp| is_new(stamp))
                .count()
    }

    /// # Safety
    /// The slots are known to be stamped and not vacant, and are not dropped while the borrow lasts.
    #[inline]
    pub(super) unsafe fn events(
        &self,
        slots: Range<usize>,
    ) -> impl ExactSizeIterator<Item = &E> + DoubleEndedIterator + Clone {
        // SAFETY: the caller's promise; nobody writes to a stamped slot.
        self.events[slots]
            .iter()
            .map(|cell| cell.with(|place| unsafe { (*place).assume_init_ref() }))
    }

    /// # Safety
    /// The slot is known to be stamped, nobody will read it again, and this is called once a lap.
    #[inline]
    pub(super) unsafe fn drop_event(&self, slot: usize) {
        // Relaxed: the caller has already synchronised with this stamp.
        if self.stamps[slot].load(Relaxed) & VACANT == 0 {
            // SAFETY: the caller's promise.
            self.events[slot].with_mut(|place| unsafe { (*place).assume_init_drop() });
        }
    }

    /// Starts fetching the lines of `count` slots, which need not exist, for writing. An atomic increment
    /// waits for earlier stores, so without this each post would sit out its own cache miss.
    #[inline]
    pub(super) fn prefetch_for_write(&self, first: usize, count: usize) {
        if size_of::<E>() <= PREFETCH_LIMIT {
            let event = self.events.as_ptr().wrapping_add(first).cast::<u8>();
            for line in 0..(count * size_of::<E>()).div_ceil(CACHE_LINE) {
                prefetch::<true>(event.wrapping_add(line * CACHE_LINE));
            }
        }
        prefetch::<true>(self.stamps.as_ptr().wrapping_add(first + count).cast());
    }

    /// Keeps an awaited event's line coming, so that its miss overlaps the stamp's.
    #[inline]
    pub(super) fn prefetch_for_read(&self, slot: usize) {
        prefetch::<false>(self.events.as_ptr().wrapping_add(slot).cast());
    }
}

#[inline]
fn prefetch<const WRITE: bool>(address: *const u8) {
    macro_rules! hint {
        ($write:literal, $read:literal) => {
            // SAFETY: a prefetch is a hint. It reads and writes nothing, and never faults.
            unsafe {
                if WRITE {
                    std::arch::asm!($write, in(reg) address, options(nostack, readonly, preserves_flags));
                } else {
                    std::arch::asm!($read, in(reg) address, options(nostack, readonly, preserves_flags));
                }
            }
        };
    }
    #[cfg(all(target_arch = "x86_64", not(miri)))]
    hint!("prefetchw [{}]", "prefetcht0 [{}]");
    #[cfg(all(target_arch = "aarch64", not(miri)))]
    hint!("prfm pstl1keep, [{}]", "prfm pldl1keep, [{}]");
    let _ = address;
}
