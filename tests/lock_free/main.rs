//! `try_post` returns wherever another thread is suspended, on the build that ships.
//!
//! An optimised build is interrupted at every instruction (`scripts/check-bus lock-free`). A debug build
//! has many times as many, and is checked at every 211th.

#![cfg(all(target_os = "linux", target_arch = "x86_64"))]
#![allow(unsafe_code, reason = "the tests need signals, the trap flag and fork")]

mod leases;
mod payloads;
mod stepping;

use std::alloc::System;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError, mpsc};
use std::thread;
use std::time::Duration;

use cap::Cap;
use flintbus::Overflow::{self, Block, DropNewest, DropOldest};
use flintbus::{Bus, BusBuilder, BusHandle, Listener, PostErrorKind, Receiver, RecvError};

#[global_allocator]
static ALLOCATOR: Cap<System> = Cap::new(System, usize::MAX);

const STRIDE: u64 = if cfg!(debug_assertions) { 211 } else { 1 };
const RESUMED_STRIDE: usize = if cfg!(debug_assertions) { 2999 } else { 13 };
const WATCHDOG: Duration = Duration::from_secs(60);
const POLICIES: [Overflow; 3] = [Block, DropNewest, DropOldest];
const CAPACITY: u64 = 4;
/// The length of a block at that capacity.
const BLOCK: u64 = 16;
/// More than the table of blocks holds, so that the posts lap the suspended thread.
const POSTS: u64 = 10 * BLOCK;

/// Copying a process is slower while other tests run in it.
fn alone() -> MutexGuard<'static, ()> {
    static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
    ONE_AT_A_TIME.lock().unwrap_or_else(PoisonError::into_inner)
}

fn leak<T>(value: T) -> &'static T {
    Box::leak(Box::new(value))
}

/// A bus, and what is certain about its lossless listener.
struct Scene {
    bus: BusHandle<u64>,
    /// No more posts than this have been accepted.
    begun: AtomicU64,
    /// The lossless listener has finished at least this many events. `u64::MAX` if there is none.
    finished: AtomicU64,
    checks: AtomicU64,
    /// The first instruction at which a check failed, and how.
    failure: OnceLock<(u64, &'static str)>,
}

const VERDICTS: [&str; 3] = ["passed", "was refused without cause", "allocated"];

impl Scene {
    fn owned(builder: BusBuilder<u64>) -> (Bus<u64>, Self) {
        let bus = builder.capacity(CAPACITY as usize).build().unwrap();
        bus.start().unwrap();
        // The first dropping listener starts the thread that logs warnings.
        drop(bus.listener("first").overflow(DropOldest).subscribe());
        let scene = Self {
            bus: bus.handle(),
            begun: AtomicU64::new(0),
            finished: AtomicU64::new(u64::MAX),
            checks: AtomicU64::new(0),
            failure: OnceLock::new(),
        };
        (bus, scene)
    }

    fn of(builder: BusBuilder<u64>) -> (Bus<u64>, &'static Self) {
        let (bus, scene) = Self::owned(builder);
        (bus, leak(scene))
    }

    fn new() -> (Bus<u64>, &'static Self) {
        Self::of(Bus::builder())
    }

    fn subscribe(&self, overflow: Overflow) -> Receiver<u64> {
        let receiver = self.bus.listener("").overflow(overflow).subscribe();
        self.note_finished(overflow, self.begun.load(SeqCst));
        receiver.unwrap()
    }

    fn note_finished(&self, overflow: Overflow, count: u64) {
        if overflow == Block {
            self.finished.store(count, SeqCst);
        }
    }

    fn post(&self, count: u64) {
        (0..count).for_each(|_| self.bus.post(self.begun.fetch_add(1, SeqCst)).unwrap());
    }

    /// Posts until it is refused, and returns an index into `VERDICTS`.
    fn try_posts(&self) -> u8 {
        for _ in 0..POSTS {
            let earlier = self.begun.fetch_add(1, SeqCst);
            if let Err(refused) = self.bus.try_post(earlier) {
                let backlog = earlier.saturating_sub(self.finished.load(SeqCst));
                return u8::from(refused.kind() != PostErrorKind::Full || backlog < CAPACITY);
            }
        }
        0
    }

    /// From here on, freezes a copy of the process at each instruction, and runs `check` in it.
    fn begin_checking(&'static self, limit: Duration, check: fn(&Self) -> u8) {
        stepping::begin(leak(move |step| {
            if step % STRIDE != 0 {
                return true;
            }
            self.checks.fetch_add(1, SeqCst);
            let verdict = stepping::in_a_frozen_copy(limit, || check(self));
            if verdict != Some(0) {
                let verdict = verdict.map_or("hung", |index| VERDICTS[usize::from(index)]);
                self.failure.get_or_init(|| (step, verdict));
            }
            verdict == Some(0)
        }));
    }

    fn begin_posting(&'static self) {
        self.begin_checking(WATCHDOG, |scene| {
            let allocated = ALLOCATOR.total_allocated();
            match scene.try_posts() {
                0 if ALLOCATOR.total_allocated() != allocated => 2,
                verdict => verdict,
            }
        });
    }

    fn assert_passed(&self, call: &str) {
        assert_eq!(self.failure.get(), None, "in {call}");
        let checks = self.checks.swap(0, SeqCst);
        assert!(checks > 10, "{call} was hardly interrupted");
        println!("{call}: suspended at {checks} instructions");
    }

    fn post_during<T>(&'static self, name: &str, call: impl FnOnce() -> T) -> T {
        self.begin_posting();
        let result = call();
        stepping::end();
        self.assert_passed(name);
        result
    }

    /// A receiver of a ring that has gone round once. A lossless one has kept up.
    fn worn_in(&self, overflow: Overflow) -> Receiver<u64> {
        let mut receiver = self.subscribe(overflow);
        for count in 1..=POSTS {
            self.post(1);
            if overflow == Block {
                receiver.try_recv().unwrap();
                self.note_finished(overflow, count);
            }
        }
        receiver
    }
}

#[test]
fn a_call_that_takes_a_lock_is_caught() {
    let (_alone, (bus, scene)) = (alone(), Scene::new());
    let _receiver = scene.subscribe(Block);
    scene.begin_checking(Duration::from_millis(200), |scene| {
        scene.bus.stats().accepted as u8
    });
    bus.stats();
    stepping::end();
    assert!(matches!(scene.failure.get(), Some((1.., "hung"))));
}

#[test]
fn try_post_returns_during_posts_that_open_blocks() {
    let _alone = alone();
    for overflow in POLICIES {
        let (_bus, scene) = Scene::new();
        let _receiver = scene.worn_in(overflow);
        scene.post_during(&format!("posts beside {overflow:?}"), || scene.post(3));
    }
}

#[test]
fn try_post_returns_during_vital_and_weighed_posts() {
    let _alone = alone();
    for overflow in [DropNewest, DropOldest] {
        let (_bus, scene) = Scene::of(Bus::builder().max_bytes(2, |_| 1));
        let _receiver = scene.worn_in(overflow);
        scene.post_during(&format!("a weighed post beside {overflow:?}"), || {
            scene.post(1)
        });
        scene.post_during("a vital post", || scene.bus.post_vital(0).unwrap());
    }
}

#[test]
fn try_post_returns_during_receives() {
    let _alone = alone();
    for overflow in POLICIES {
        let (_bus, scene) = Scene::new();
        // The second receive is from the next block.
        scene.post(BLOCK - 1);
        let mut receiver = scene.subscribe(overflow);
        scene.post(if overflow == Block { 3 } else { 7 });
        scene.post_during(&format!("try_recv with {overflow:?}"), || {
            for count in BLOCK..BLOCK + 3 {
                drop(receiver.try_recv());
                scene.note_finished(overflow, count);
            }
            drop(receiver.try_recv());
        });
    }
}

#[test]
fn try_post_returns_during_stats_and_flush() {
    let (_alone, (bus, scene)) = (alone(), Scene::new());
    let _lossless = scene.worn_in(Block);
    let mut dropping = scene.subscribe(DropNewest);
    scene.post_during("stats", || bus.stats());
    scene.post_during("a flush", || bus.flush(WATCHDOG).unwrap());
    scene.post(1);
    scene.post_during("a flush that times out", || {
        bus.flush(Duration::ZERO).unwrap_err()
    });
    assert_eq!(*dropping.try_recv().unwrap(), POSTS);
}

#[test]
fn try_post_returns_during_attach_and_detach() {
    let _alone = alone();
    for overflow in POLICIES {
        let (bus, scene) = Scene::of(Bus::builder().history(2));
        scene.post(POSTS);
        scene.note_finished(overflow, POSTS);
        let builder = bus.listener("late").overflow(overflow).from_history();
        let receiver = scene.post_during(&format!("attach with {overflow:?}"), || {
            builder.subscribe().unwrap()
        });
        scene.post(1);
        scene.post_during(&format!("detach with {overflow:?}"), || drop(receiver));
    }
}

/// Has its own thread interrupted, from its start to its stop.
struct Interrupted(&'static Scene, Overflow);

impl Listener<u64> for Interrupted {
    fn on_start(&mut self) {
        self.0.begin_posting();
    }

    fn on_event(&mut self, event: &u64) {
        self.0.note_finished(self.1, *event);
    }

    fn on_stop(&mut self) {
        stepping::end();
    }
}

#[test]
fn try_post_returns_wherever_a_listener_is() {
    let _alone = alone();
    for overflow in POLICIES {
        let (bus, scene) = Scene::new();
        scene.note_finished(overflow, 0);
        let listener = bus.listener("").overflow(overflow);
        let listener = listener.spawn(Interrupted(scene, overflow)).unwrap();
        scene.post(3);
        bus.flush(Duration::MAX).unwrap();
        assert_eq!(listener.detach().delivered, 3);
        scene.assert_passed(&format!("a listener with {overflow:?}"));
    }
}

/// Interrupts a post and a receive after `chosen` instructions, and has the signal handler call `post`.
/// The calls then go on, and no event may be unaccounted for. Returns false if they were too short.
fn resume_after(
    chosen: u64,
    overflow: Overflow,
    scene: &Scene,
    bus: &Bus<u64>,
    post: impl Fn() -> u8 + Sync,
) -> bool {
    let (mut receiver, verdict) = (scene.subscribe(overflow), OnceLock::new());
    scene.post(2);
    let mut received = stepping::during(
        &|step| step < chosen || verdict.set(post()).is_err(),
        || {
            let _ = bus.try_post(scene.begun.fetch_add(1, SeqCst));
            receiver.recv().map(|event| *event)
        },
    );
    let (accepted, mut seen, mut missed) = (bus.stop().accepted, Vec::new(), 0);
    loop {
        match received {
            Ok(event) => seen.push(event),
            Err(RecvError::Gap(gap)) => missed += gap,
            Err(RecvError::Stopped) => break,
        }
        received = receiver.recv().map(|event| *event);
    }
    assert_eq!(seen.len() as u64 + missed, accepted);
    assert!(overflow != Block || missed == 0);
    // Only the interrupted post, which is 2, can have been overtaken.
    seen.retain(|&event| event != 2);
    assert!(seen.is_sorted_by(|earlier, later| earlier < later));
    assert_eq!(verdict.get().unwrap_or(&0), &0, "at instruction {chosen}");
    verdict.get().is_some()
}

/// Each run starts from the first instruction again, so these take longer steps.
fn for_each_place(run: impl Fn(u64, Overflow, &Scene, &Bus<u64>) -> bool) {
    let _alone = alone();
    for overflow in POLICIES {
        let was_interrupted = |&chosen: &u64| {
            let (bus, scene) = Scene::owned(Bus::builder());
            run(chosen, overflow, &scene, &bus)
        };
        let places = (0..).step_by(RESUMED_STRIDE);
        assert!(places.take_while(was_interrupted).count() > 3);
    }
}

#[test]
fn try_post_is_safe_in_a_signal_handler() {
    for_each_place(|chosen, overflow, scene, bus| {
        resume_after(chosen, overflow, scene, bus, || scene.try_posts())
    });
}

#[test]
fn a_suspended_call_goes_on_after_another_thread_has_posted() {
    for_each_place(|chosen, overflow, scene, bus| {
        let (is_wanted, verdict) = (OnceLock::new(), OnceLock::new());
        thread::scope(|scope| {
            scope.spawn(|| is_wanted.wait() == &true && verdict.set(scene.try_posts()).is_ok());
            let was_interrupted = resume_after(chosen, overflow, scene, bus, || {
                is_wanted.get_or_init(|| true);
                *verdict.wait()
            });
            is_wanted.get_or_init(|| false);
            was_interrupted
        })
    });
}

/// The poster takes the core from the listener at any point, and does not give it back while it runs.
#[test]
fn a_real_time_poster_shares_a_core_with_its_listener() {
    const BURSTS: u64 = 2000;
    let (_alone, (done, is_done)) = (alone(), mpsc::channel());
    thread::spawn(move || {
        let core = core_affinity::get_core_ids().unwrap()[0];
        assert!(core_affinity::set_for_current(core));
        let bus = Bus::<u64>::builder().capacity(64).build().unwrap();
        let listener = bus.listener("").overflow(DropOldest).busy_spin();
        let listener = listener.spawn(|_: &u64| ()).unwrap();
        bus.start().unwrap();
        let priority = libc::sched_param { sched_priority: 1 };
        // SAFETY: this changes only how this thread is scheduled.
        if unsafe { libc::sched_setscheduler(0, libc::SCHED_FIFO, &priority) } != 0 {
            eprintln!("real-time scheduling is not permitted, so the poster is an ordinary thread");
        }
        for burst in 0..BURSTS {
            (0..100).for_each(|event| bus.try_post(event).unwrap());
            thread::sleep(Duration::from_micros(1 + burst % 20));
        }
        done.send(listener.detach()).unwrap();
    });
    let stats = is_done.recv_timeout(WATCHDOG).unwrap();
    assert_eq!(stats.delivered + stats.dropped, 100 * BURSTS);
}
