//! One event's place in a block, and the stamp that says it has been written.

use std::mem::MaybeUninit;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::bus::sync::{AtomicU8, UnsafeCell};

/// Every slot is stamped each time its block is used, so one alternating bit tells old from new.
const LAP: u8 = 1;
/// Stamped, but without an event: nobody was listening.
const VACANT: u8 = 2;

const CACHE_LINE: usize = 64;

/// The stamp follows the event, so a reader that watches it leaves the event's first line alone.
#[repr(C)]
pub(super) struct Slot<E> {
    event: UnsafeCell<MaybeUninit<E>>,
    stamp: AtomicU8,
}

// SAFETY: one poster writes the event (`Send`), readers share it (`Sync`), and one thread drops it
// (`Send`); the callers of the methods below keep those three apart.
unsafe impl<E: Send + Sync> Sync for Slot<E> {}

impl<E> Slot<E> {
    pub(super) fn new() -> Self {
        Self {
            event: UnsafeCell::new(MaybeUninit::uninit()),
            stamp: AtomicU8::new(0),
        }
    }

    /// # Safety
    /// The caller claimed this slot in this lap, and has not stamped it.
    #[inline]
    pub(super) unsafe fn publish(&self, event: E, lap: u8) {
        // SAFETY: a claimed slot is its poster's alone until it is stamped.
        self.event
            .with_mut(|place| unsafe { place.cast::<E>().write(event) });
        // Release: hands the event to the Acquire in `is_stamped`.
        self.stamp.store(lap, Release);
    }

    pub(super) fn leave_vacant(&self, lap: u8) {
        // Relaxed: there is no event to hand over.
        self.stamp.store(lap | VACANT, Relaxed);
    }

    #[inline]
    pub(super) fn is_stamped(&self, lap: u8) -> bool {
        // Acquire: takes the event from the Release in `publish`.
        self.stamp.load(Acquire) & LAP == lap
    }

    /// # Safety
    /// The slot is known to be stamped and not vacant, and is not dropped while the borrow lasts.
    #[inline]
    pub(super) unsafe fn event(&self) -> &E {
        // SAFETY: the caller's promise; nobody writes to a stamped slot.
        self.event
            .with(|place| unsafe { (*place).assume_init_ref() })
    }

    /// # Safety
    /// The slot is known to be stamped, nobody will read it again, and this is called once a lap.
    pub(super) unsafe fn drop_event(&self) {
        // Relaxed: the caller has already synchronised with this stamp.
        if self.stamp.load(Relaxed) & VACANT == 0 {
            // SAFETY: the caller's promise.
            self.event
                .with_mut(|place| unsafe { (*place).assume_init_drop() });
        }
    }

    /// Starts fetching the lines of `count` slots for writing. An atomic increment waits for earlier
    /// stores, so without this each post would sit out its own cache miss.
    #[inline]
    pub(super) fn prefetch_for_write(first: *const Self, count: usize) {
        for byte in (0..count * size_of::<Self>()).step_by(CACHE_LINE) {
            prefetch_line(first.cast::<u8>().wrapping_add(byte));
        }
    }
}

#[inline]
fn prefetch_line(address: *const u8) {
    #[cfg(all(target_arch = "x86_64", not(miri)))]
    // SAFETY: a prefetch is a hint. It reads and writes nothing, and never faults.
    unsafe {
        std::arch::asm!("prefetchw [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
    }
    #[cfg(all(target_arch = "aarch64", not(miri)))]
    // SAFETY: as above.
    unsafe {
        std::arch::asm!("prfm pstl1keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
    }
    let _ = address;
}
