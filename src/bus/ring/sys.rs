//! What the ring asks of the kernel and the processor: pages, stores and prefetches.

use std::alloc::Layout;
use std::ptr::NonNull;

use crate::bus::sync::{AtomicU64, IS_MODEL};

pub(super) const CACHE_LINE: usize = 64;

/// Where a slab's memory comes from.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Memory {
    /// The program's allocator.
    Heap,
    /// The kernel. This takes no lock that a suspended thread of the program could hold.
    Pages,
}

impl Memory {
    /// The smallest page of any supported system, and so the alignment that a mapping is sure to have.
    const PAGE: usize = 4096;

    fn maps(self, layout: Layout) -> bool {
        cfg!(unix) && !IS_MODEL && self == Self::Pages && layout.align() <= Self::PAGE
    }

    /// Returns uninitialised memory, or `None` if there is none.
    pub(super) fn allocate(self, layout: Layout) -> Option<NonNull<u8>> {
        assert!(layout.size() > 0, "a slab has at least a header");
        #[cfg(unix)]
        if self.maps(layout) {
            let access = libc::PROT_READ | libc::PROT_WRITE;
            let kind = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
            // SAFETY: a new anonymous mapping at an address of the kernel's choice disturbs no memory.
            let pages =
                unsafe { libc::mmap(std::ptr::null_mut(), layout.size(), access, kind, -1, 0) };
            return NonNull::new(pages.cast()).filter(|_| pages != libc::MAP_FAILED);
        }
        // SAFETY: the size is not zero.
        NonNull::new(unsafe { std::alloc::alloc(layout) })
    }

    /// # Safety
    /// `memory` came from `allocate` with the same `self` and `layout`, and is not used again.
    pub(super) unsafe fn free(self, memory: NonNull<u8>, layout: Layout) {
        if self.maps(layout) {
            #[cfg(unix)]
            // SAFETY: the caller's promise.
            unsafe {
                libc::munmap(memory.as_ptr().cast(), layout.size())
            };
        } else {
            // SAFETY: the caller's promise.
            unsafe { std::alloc::dealloc(memory.as_ptr(), layout) };
        }
    }
}

/// A store with `Release` ordering, for the loop that calls a listener.
///
/// Around an ordinary one the compiler writes the listener's own fields back to memory, although no
/// other thread can see them. That makes a small callback three times slower. Around an instruction
/// that it cannot look into, it keeps them in registers.
#[inline(always)]
pub(super) fn store_release(word: &AtomicU64, value: u64) {
    // The sanitizers and loom have to see the store.
    #[cfg(all(
        any(target_arch = "x86_64", target_arch = "aarch64"),
        not(any(debug_assertions, flintbus_loom, miri))
    ))]
    // SAFETY: these are the instructions of a 64-bit atomic store with `Release` ordering.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        std::arch::asm!("mov [{}], {}", in(reg) word.as_ptr(), in(reg) value, options(nostack, preserves_flags));
        #[cfg(target_arch = "aarch64")]
        std::arch::asm!("stlr {1}, [{0}]", in(reg) word.as_ptr(), in(reg) value, options(nostack, preserves_flags));
    }
    #[cfg(not(all(
        any(target_arch = "x86_64", target_arch = "aarch64"),
        not(any(debug_assertions, flintbus_loom, miri))
    )))]
    // Release: pairs with the Acquire in `Cursor::get`.
    word.store(value, std::sync::atomic::Ordering::Release);
}

/// Starts fetching, for writing, whatever the word at `word` points to if it is a pointer.
///
/// # Safety
/// The word is aligned, and in memory that the program may read. It need not be initialised.
#[inline(always)]
pub(super) unsafe fn prefetch_pointee(word: *const usize) {
    #[cfg(all(target_arch = "x86_64", not(miri)))]
    // SAFETY: the caller's promise. Small numbers are left out, since each would cost a page walk.
    unsafe {
        std::arch::asm!(
            "mov {value}, [{word}]",
            "cmp {value}, 0x1000000",
            "cmovb {value}, {word}",
            "prefetchw [{value}]",
            word = in(reg) word,
            value = out(reg) _,
            options(nostack, readonly),
        );
    }
    let _ = word;
}

/// Starts fetching the cache line at `address`, which need not be valid.
#[inline(always)]
pub(super) fn prefetch<const FOR_WRITING: bool>(address: *const u8) {
    #[allow(unused_macros, reason = "other processors get no hint")]
    macro_rules! hint {
        ($write:literal, $read:literal) => {
            // SAFETY: a prefetch is a hint. It reads and writes nothing, and never faults.
            unsafe {
                if FOR_WRITING {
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

/// Has every cache give up the lines of `bytes` bytes from `start` on, if the processor can do that fast.
///
/// # Safety
/// The program may read that memory. It need not be initialised, and other threads may be using it.
pub(super) unsafe fn flush_from_caches(start: *const u8, bytes: usize) {
    #[cfg(all(target_arch = "x86_64", not(miri)))]
    {
        use std::arch::x86_64::{__cpuid_count, __get_cpuid_max};
        use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

        const UNKNOWN: u8 = 2;
        // A `LazyLock` would make a post wait for a suspended thread. Relaxed: every thread finds the same.
        static HAS_CLFLUSHOPT: AtomicU8 = AtomicU8::new(UNKNOWN);
        let mut has_it = HAS_CLFLUSHOPT.load(Relaxed);
        if has_it == UNKNOWN {
            #[allow(unused_unsafe, reason = "these calls are unsafe in older Rust")]
            // SAFETY: every x86-64 processor has `cpuid`, and this asks only for a leaf that it has.
            let found =
                unsafe { __get_cpuid_max(0).0 >= 7 && __cpuid_count(7, 0).ebx >> 23 & 1 != 0 };
            has_it = found.into();
            HAS_CLFLUSHOPT.store(has_it, Relaxed);
        }
        for offset in (0..if has_it != 0 { bytes } else { 0 }).step_by(CACHE_LINE) {
            let line = start.wrapping_add(offset);
            // SAFETY: the processor has the instruction, which changes no memory, and the caller's promise.
            unsafe {
                std::arch::asm!("clflushopt [{}]", in(reg) line, options(nostack, readonly, preserves_flags))
            };
        }
    }
    let _ = (start, bytes);
}
