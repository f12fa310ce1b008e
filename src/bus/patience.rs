//! How long a waiter stays awake. Nothing here decides an outcome, only speed and CPU use.

use std::cell::Cell;
use std::time::{Duration, Instant};

use super::sync::{SPINS, now, per_thread, sleep, spin_loop, yield_now};

/// How long a waiter with a core to itself spins before it starts to yield.
const SPIN: Duration = Duration::from_micros(2);
/// Yields before sleeping. They are counted, not timed: one that lets another thread run is free.
const YIELDS: u32 = 48;
/// A yield longer than this ran another thread, so spinning would keep that thread waiting.
const SHARED_CORE: Duration = Duration::from_micros(2);
/// A yield longer than this fed a thread that keeps its time slice. Only sleepers get ahead of those.
const LOST_SLICE: Duration = Duration::from_millis(1);
/// How many times longer than the lost slice a thread then goes without yielding.
const YIELD_HOLIDAY: u32 = 8;

/// What this thread's last yield said about its core.
#[derive(Clone, Copy)]
struct Core {
    shared: bool,
    no_yield_until: Option<Instant>,
}

per_thread! {
    static CORE: Cell<Core> = Cell::new(Core { shared: false, no_yield_until: None });
}

/// One wait's allowance of spinning and yielding.
pub(crate) struct Patience {
    /// The latest reading of the clock. Reading it is the pause between two looks, so it costs a
    /// listener no latency to know when its callback began.
    pub(crate) now: Instant,
    spin_until: Instant,
    yields: u32,
}

impl Patience {
    /// For something that is likely to happen soon.
    pub(crate) fn eager(now: Instant) -> Self {
        if !SPINS {
            return Self::none(now);
        }
        let spin = if CORE.with(Cell::get).shared {
            Duration::ZERO
        } else {
            SPIN
        };
        Self {
            now,
            spin_until: now + spin,
            yields: YIELDS,
        }
    }

    pub(crate) fn none(now: Instant) -> Self {
        Self::spinning(now, Duration::ZERO)
    }

    /// Never gives up the core, until `time` has passed.
    pub(crate) fn spinning(now: Instant, time: Duration) -> Self {
        Self {
            now,
            spin_until: now + time,
            yields: 0,
        }
    }

    /// Lets a moment pass. Returns false when it is time to sleep.
    #[inline]
    pub(crate) fn pause(&mut self) -> bool {
        if self.now < self.spin_until {
            self.now = now();
            return true;
        }
        self.yields > 0 && self.offer_core()
    }

    /// Lets another thread have the core, if one wanted it last time.
    pub(crate) fn share_core(&mut self) {
        if CORE.with(Cell::get).shared {
            self.offer_core();
        }
    }

    fn offer_core(&mut self) -> bool {
        if CORE
            .with(Cell::get)
            .no_yield_until
            .is_some_and(|until| self.now < until)
        {
            return false;
        }
        self.yields = self.yields.saturating_sub(1);
        yield_now();
        let before = std::mem::replace(&mut self.now, now());
        let away = self.now - before;
        let no_yield_until =
            (away > LOST_SLICE).then(|| self.now + away.min(LOST_SLICE * 10) * YIELD_HOLIDAY);
        CORE.with(|core| {
            core.set(Core {
                shared: away > SHARED_CORE,
                no_yield_until,
            })
        });
        true
    }
}

/// Waits for a thread that is a few instructions from done, but may have lost its core.
#[derive(Default)]
pub(crate) struct Backoff(u32);

impl Backoff {
    #[cold]
    pub(crate) fn pause(&mut self) {
        match self.0 {
            0..64 => spin_loop(),
            64..80 => yield_now(),
            // Yielding never lets a thread of lower priority run; sleeping does.
            _ => sleep(Duration::from_micros(50)),
        }
        self.0 = self.0.saturating_add(1);
    }
}
