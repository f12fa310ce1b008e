//! Which events stay alive, and which are lost, while a thread is suspended.

use std::sync::Barrier;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

use flintbus::Bus;
use flintbus::Overflow::{DropNewest, DropOldest};

use crate::{POSTS, STRIDE, WATCHDOG, alone, stepping};

/// The tests run one at a time, and each leaves this at zero.
static ALIVE: AtomicU64 = AtomicU64::new(0);

struct Counted;

impl Drop for Counted {
    fn drop(&mut self) {
        ALIVE.fetch_sub(1, SeqCst);
    }
}

/// Posts a payload, and returns how many are alive then.
fn post(bus: &Bus<Counted>) -> u8 {
    ALIVE.fetch_add(1, SeqCst);
    bus.try_post(Counted).unwrap();
    ALIVE.load(SeqCst).try_into().unwrap_or(u8::MAX)
}

/// Suspends `call` at each instruction, and has another thread run `check` in a frozen copy. Returns
/// the highest result. That thread first runs `check` for real, because its first destructor allocates.
fn highest_during(call: impl FnOnce(), check: impl Fn() -> u8 + Sync) -> u8 {
    let (turn, is_over) = (Barrier::new(2), AtomicBool::new(false));
    let results = thread::scope(|scope| {
        let checker = scope.spawn(|| {
            let mut results = vec![];
            check();
            turn.wait();
            loop {
                turn.wait();
                if is_over.load(SeqCst) {
                    return results;
                }
                results.push(stepping::in_a_frozen_copy(WATCHDOG, &check).unwrap_or(u8::MAX));
                turn.wait();
            }
        });
        turn.wait();
        let on_step = |step| {
            if step % STRIDE.min(29) == 0 {
                turn.wait();
                turn.wait();
            }
            true
        };
        stepping::during(&on_step, call);
        is_over.store(true, SeqCst);
        turn.wait();
        checker.join().unwrap()
    });
    assert!(results.len() > 10, "the call was hardly interrupted");
    println!("suspended at {} instructions", results.len());
    results.into_iter().max().unwrap()
}

/// Suspends `call` at one instruction while another thread runs `meanwhile`. Returns false if the call was
/// shorter than that, and `meanwhile` has run after it.
fn interrupt_at(chosen: u64, call: impl FnOnce(), meanwhile: impl FnOnce() + Send) -> bool {
    let (turn, was_reached) = (Barrier::new(2), AtomicBool::new(false));
    let take_turn = || _ = (turn.wait(), turn.wait());
    thread::scope(|scope| {
        scope.spawn(|| (turn.wait(), meanwhile(), turn.wait()));
        let on_step = |step| {
            if step == chosen {
                was_reached.store(true, SeqCst);
                take_turn();
            }
            step < chosen
        };
        stepping::during(&on_step, call);
        (!was_reached.load(SeqCst)).then(take_turn).is_none()
    })
}

/// A ring with blocks of 8, whose listeners may be 24 events behind.
const CAPACITY: usize = 16;
const BLOCK: u8 = 8;
const DEPTH: u8 = 24;

/// Posts more than a ring of events, and returns the fewest payloads that were alive during the last block.
fn fewest_alive(bus: &Bus<Counted>) -> u8 {
    (0..DEPTH + BLOCK).for_each(|_| _ = post(bus));
    (0..BLOCK).map(|_| post(bus)).min().unwrap()
}

#[test]
fn a_suspended_poster_keeps_no_block_of_payloads_alive() {
    let (_alone, bus) = (alone(), Bus::builder().capacity(CAPACITY).build().unwrap());
    let _unread = bus.listener("").overflow(DropOldest).subscribe().unwrap();
    bus.start().unwrap();
    // One of these posts opens a block, evicts another and drops its events.
    let posts = || (0..BLOCK).for_each(|_| _ = post(&bus));
    let alive = highest_during(posts, || fewest_alive(&bus));
    // The suspended thread has an event to post, or a share of events to drop. That is half a block here.
    let extra = alive - fewest_alive(&bus);
    assert!((1..=BLOCK / 2).contains(&extra), "{extra}");
}

#[test]
fn a_budget_holds_while_a_thread_is_suspended_with_a_backlogs_lock() {
    const BUDGET: u8 = 2;
    let (_alone, builder) = (alone(), Bus::builder().capacity(64));
    let bus = builder.max_bytes(BUDGET.into(), |_| 1).build().unwrap();
    let receiver = bus.listener("").overflow(DropNewest).subscribe().unwrap();
    bus.start().unwrap();
    let posts = || (0..40).map(|_| post(&bus)).max().unwrap();
    let alive = highest_during(|| drop(receiver.stats()), posts);
    assert!((BUDGET..=3 * BUDGET).contains(&alive), "{alive}");
}

#[test]
fn a_drop_newest_listener_keeps_its_oldest_events_while_its_backlog_is_locked() {
    const BUDGET: u64 = 3;
    let _alone = alone();
    let was_interrupted = |&chosen: &u64| {
        let builder = Bus::builder().capacity(4).max_bytes(BUDGET as usize, |_| 1);
        let bus = builder.build().unwrap();
        let mut receiver = bus.listener("").overflow(DropNewest).subscribe().unwrap();
        bus.start().unwrap();
        let post = || (0..POSTS).for_each(|event| bus.try_post(event).unwrap());
        let on_step = |step| {
            (step == chosen).then(post);
            step < chosen
        };
        stepping::during(&on_step, || receiver.stats());
        let kept = std::iter::from_fn(|| receiver.try_recv().ok().map(|event| *event));
        let (kept, stats) = (Vec::from_iter(kept), receiver.stats());
        let was_interrupted = bus.stats().accepted > 0;
        if was_interrupted {
            assert_eq!(kept, Vec::from_iter(0..BUDGET), "at instruction {chosen}");
            assert_eq!((stats.dropped, stats.lag), (POSTS - BUDGET, 0));
        }
        was_interrupted
    };
    let places = (0..).step_by(STRIDE.min(29) as usize);
    assert!(places.take_while(was_interrupted).count() > 10);
}

#[test]
fn a_detached_listener_keeps_no_event_that_was_posted_after_its_end() {
    const BUDGET: u64 = 3;
    let _alone = alone();
    let was_interrupted = |&chosen: &u64| {
        let builder = Bus::builder().capacity(4).max_bytes(BUDGET as usize, |_| 1);
        let bus = builder.build().unwrap();
        // The task is never polled, so the listener is stuck.
        let listener = bus.listener("").overflow(DropNewest);
        let task = listener.run_async(async |_: &Counted| ()).unwrap();
        let _unread = bus.listener("").overflow(DropOldest).subscribe().unwrap();
        bus.start().unwrap();
        let posts = || (0..POSTS).for_each(|_| _ = post(&bus));
        let handle = task.handle();
        let detach = || drop(handle.detach_timeout(Duration::ZERO).unwrap_err());
        let was_interrupted = interrupt_at(chosen, detach, posts);
        posts();
        assert_eq!(ALIVE.load(SeqCst), BUDGET, "at instruction {chosen}");
        was_interrupted
    };
    // The listener's end is set early in the call, and each place costs all the steps before it.
    let places = (0..3000).step_by(58);
    assert!(places.take_while(was_interrupted).count() > 10);
}
