//! The turn: one flag that serialises opening a block, attach, detach, start and stop.
//!
//! Its holder never sleeps, logs, wakes or runs users' code, so waiting for it is a short spin. It can
//! itself spin, behind a thread that is suspended within a queue's push or pop.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::bus::patience::Backoff;
use crate::bus::sync::{AtomicBool, UnsafeCell};

pub(super) struct Turn<T> {
    taken: AtomicBool,
    value: UnsafeCell<T>,
}

// SAFETY: `value` is reached only by the one thread that set `taken`.
unsafe impl<T: Send> Sync for Turn<T> {}

impl<T> Turn<T> {
    pub(super) fn new(value: T) -> Self {
        Self {
            taken: AtomicBool::new(false),
            value: UnsafeCell::new(value),
        }
    }

    pub(super) fn with<R>(&self, work: impl FnOnce(&mut T) -> R) -> R {
        let mut backoff = Backoff::default();
        // Acquire: takes `value` from the Release in `Held::drop`.
        while self
            .taken
            .compare_exchange(false, true, Acquire, Relaxed)
            .is_err()
        {
            // Relaxed: only a hint to try again.
            while self.taken.load(Relaxed) {
                backoff.pause();
            }
        }
        let _held = Held(&self.taken);
        // SAFETY: this thread set `taken`, and `_held` clears it only after `work`.
        self.value.with_mut(|value| work(unsafe { &mut *value }))
    }
}

struct Held<'a>(&'a AtomicBool);

impl Drop for Held<'_> {
    fn drop(&mut self) {
        // Release: hands the value to the Acquire in `Turn::with`.
        self.0.store(false, Release);
    }
}
