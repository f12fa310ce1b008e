//! Whether to flush a block from the processor's caches before it is written again.
//!
//! A block that listeners have read lies in their cores' caches, and a poster has to take each line back.
//! Where cores share no cache (another chiplet, or another socket), it can be twice as fast to flush the
//! whole block and fetch it from memory. Elsewhere that is slower, and threads move between cores. So
//! a poster that is running flat out times both ways now and then.
//!
//! Nothing here decides an outcome, so every access is Relaxed.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use crate::bus::sync::{Statistic, now};

/// A trial begins once in this many blocks. It times `TIMED_BLOCKS` without a flush, and then as many with.
const BLOCKS_BETWEEN_TRIALS: u64 = 256;
const TIMED_BLOCKS: u64 = 6;
/// The first trial waits until blocks are being reused.
const FIRST_TRIAL: u64 = 48;
/// Outside these rates, in bytes a microsecond, taking the lines back is not what limits a poster.
const RATES_WORTH_A_TRIAL: std::ops::Range<u64> = 1_000..12_000;

pub(super) struct CacheTrial {
    is_flushing: Statistic,
    /// The number of the last block that posts came to.
    last_block: Statistic,
    /// When the clock was last read, in nanoseconds after the epoch.
    last_time: Statistic,
    /// The shortest time that a block has taken in this trial: left in the caches, and flushed.
    best: [Statistic; 2],
    epoch: Instant,
}

impl CacheTrial {
    pub(super) fn new() -> Self {
        Self {
            is_flushing: Statistic::new(0),
            last_block: Statistic::new(0),
            last_time: Statistic::new(0),
            best: [u64::MAX; 2].map(Statistic::new),
            epoch: now(),
        }
    }

    /// Notes that posts have come to this block of `bytes`, and returns whether to flush the next one.
    pub(super) fn should_flush(&self, number: u64, bytes: u64) -> bool {
        let last = self.last_block.load(Relaxed);
        if last == number {
            return false;
        }
        self.last_block.store(number, Relaxed);
        let step = number.wrapping_sub(FIRST_TRIAL) % BLOCKS_BETWEEN_TRIALS;
        if step > 2 * TIMED_BLOCKS {
            return self.is_flushing.load(Relaxed) != 0;
        }
        let time = now().saturating_duration_since(self.epoch).as_nanos() as u64;
        let took = time.saturating_sub(self.last_time.swap(time, Relaxed));
        // The first block of each half is not counted, since it was flushed or not before that half began.
        if step == 0 {
            self.best
                .iter()
                .for_each(|best| best.store(u64::MAX, Relaxed));
        } else if number == last + 1 && step % TIMED_BLOCKS != 1 {
            self.best[usize::from(step > TIMED_BLOCKS)].fetch_min(took, Relaxed);
        }
        let [cached, flushed] = self.best.each_ref().map(|best| best.load(Relaxed));
        let may_help = RATES_WORTH_A_TRIAL.contains(&(bytes * 1000 / cached.max(1)));
        if step < 2 * TIMED_BLOCKS {
            return step >= TIMED_BLOCKS && may_help;
        }
        let is_better = may_help && flushed < cached - cached / 8;
        self.is_flushing.store(is_better.into(), Relaxed);
        is_better
    }
}
