//! A pair of sequentially consistent fences whose cost falls on the side that runs rarely.
//!
//! The heavy side has Linux interrupt the program's running threads (`membarrier`), so the light side
//! only has to restrain the compiler. Other systems have no such pair, and so no leases.

use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::thread;
use std::time::Duration;

use crate::bus::sync::{IS_MODEL, fence, light_fence};

/// `MEMBARRIER_CMD_PRIVATE_EXPEDITED`, and the command that a process has to give once before it.
const BARRIER: i32 = 1 << 3;
const REGISTER: i32 = 1 << 4;

/// Many thousand times what a processor takes to make its stores visible by itself.
const STORES_ARE_VISIBLE_AFTER: Duration = Duration::from_millis(20);

const UNKNOWN: u8 = 0;
const UNAVAILABLE: u8 = 1;
const AVAILABLE: u8 = 2;

/// The kernel keeps the registration, so every access to this is Relaxed.
static STATE: AtomicU8 = AtomicU8::new(UNKNOWN);

#[cfg(all(target_os = "linux", not(miri)))]
fn membarrier(command: i32) -> bool {
    // SAFETY: this system call takes no pointer and changes no memory. `errno` is this thread's, and is
    // put back because the caller may be a signal handler.
    IS_MODEL
        || unsafe {
            let errno = *libc::__errno_location();
            let is_done = libc::syscall(libc::SYS_membarrier, command, 0, 0) == 0;
            *libc::__errno_location() = errno;
            is_done
        }
}

#[cfg(not(all(target_os = "linux", not(miri))))]
fn membarrier(_: i32) -> bool {
    IS_MODEL
}

#[inline]
pub(super) fn is_available() -> bool {
    IS_MODEL || STATE.load(Relaxed) == AVAILABLE
}

/// Makes the fence available, if the system has it. The first call can take some milliseconds.
pub(super) fn prepare() {
    if !is_available() && membarrier(REGISTER) && membarrier(BARRIER) {
        STATE.store(AVAILABLE, Relaxed);
    }
}

/// Returns whether the fence is available. The first call starts a thread that makes it so.
pub(super) fn prepare_in_background() -> bool {
    let is_first = || STATE.compare_exchange(UNKNOWN, UNAVAILABLE, Relaxed, Relaxed);
    if cfg!(target_os = "linux")
        && !IS_MODEL
        && STATE.load(Relaxed) == UNKNOWN
        && is_first().is_ok()
    {
        // Without the thread, posts just do without leases.
        let _ = thread::Builder::new()
            .name("flintbus fence".into())
            .spawn(prepare);
    }
    is_available()
}

#[inline(always)]
pub(super) fn light() {
    // SeqCst: pairs with the fence in `heavy`.
    light_fence(SeqCst);
}

/// Call this only if the fence has been available.
pub(super) fn heavy() {
    // SeqCst: pairs with the fence in `light`.
    fence(SeqCst);
    if !membarrier(BARRIER) {
        // A sandbox has forbidden the call since. No more leases are taken, and this thread waits until
        // the holder's last store has become visible without a fence.
        STATE.store(UNAVAILABLE, Relaxed);
        thread::sleep(STORES_ARE_VISIBLE_AFTER);
    }
}
