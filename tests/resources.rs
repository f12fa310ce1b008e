//! What the bus costs a process: allocations, memory, threads, CPU and wake-ups. These read counters of
//! the whole process, so they have a binary of their own and run one at a time.

#![cfg(target_os = "linux")]

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, mpsc};
use std::time::{Duration, Instant};
use std::{alloc::System, fs, thread};

use cap::Cap;
use flintbus::{Bus, Overflow};

#[global_allocator]
static ALLOCATOR: Cap<System> = Cap::new(System, usize::MAX);

const WATCHDOG: Duration = Duration::from_secs(120);

fn alone<E: Send + Sync + 'static>(capacity: usize) -> (MutexGuard<'static, ()>, Bus<E>) {
    static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
    let guard = ONE_AT_A_TIME.lock().unwrap_or_else(PoisonError::into_inner);
    let bus = Bus::builder().capacity(capacity).build().unwrap();
    bus.start().unwrap();
    (guard, bus)
}

/// The state and the context switches of each thread with this name.
fn threads(name: &str) -> Vec<Vec<String>> {
    let tasks = fs::read_dir("/proc/self/task").unwrap();
    let statuses =
        tasks.filter_map(|task| fs::read_to_string(task.ok()?.path().join("status")).ok());
    let telling = |line: &&str| line.starts_with("State") || line.contains("ctxt_switches");
    let named = statuses.filter(|status| status.starts_with(&format!("Name:\t{name}\n")));
    named
        .map(|status| status.lines().filter(telling).map(String::from).collect())
        .collect()
}

/// Waits until `count` threads with this name sleep and have not run for `calm`.
fn asleep(name: &str, count: usize, calm: Duration) -> Vec<Vec<String>> {
    let deadline = Instant::now() + WATCHDOG;
    loop {
        let before = threads(name);
        thread::sleep(calm);
        if before.len() == count
            && before == threads(name)
            && before.iter().all(|lines| lines[0].contains("sleeping"))
        {
            return before;
        }
        assert!(Instant::now() < deadline, "{before:?}");
    }
}

#[test]
fn promise_7_idle_listeners_and_waiting_posters_never_wake() {
    let (_alone, bus) = alone::<String>(4);
    (0..20).for_each(|_| drop(bus.listener("idle").spawn(|_: &String| ())));
    let full = bus.listener("full").subscribe().unwrap();
    thread::scope(|scope| {
        for _ in 0..4 {
            let poster = thread::Builder::new().name("idle".into());
            poster
                .spawn_scoped(scope, || while bus.post(String::new()).is_ok() {})
                .unwrap();
        }
        // A waiting poster wakes once, after a second, to log who it is waiting for.
        let before = asleep("idle", 24, Duration::from_millis(1200));
        thread::sleep(Duration::from_secs(5));
        let after = threads("idle");
        bus.stop();
        assert_eq!(before, after);
    });
    drop(full);
}

#[test]
fn promise_7_posting_does_not_allocate_in_the_steady_state() {
    let (_alone, bus) = alone::<[u64; 4]>(64);
    let seen = Arc::new(AtomicU64::new(0));
    let counter = seen.clone();
    bus.listener("counter")
        .spawn(move |_: &[u64; 4]| _ = counter.fetch_add(1, Relaxed))
        .unwrap();
    let _stuck = [Overflow::DropNewest, Overflow::DropOldest]
        .map(|policy| bus.listener("stuck").overflow(policy).subscribe());
    let mut posted = 0;
    let mut bytes_allocated_in_a_round = || {
        let before = ALLOCATOR.total_allocated();
        for burst in 1..200 {
            (0..burst).for_each(|_| bus.post([0; 4]).unwrap());
            posted += burst + bus.post_batch([[0; 4]; 70]).unwrap() as u64;
            while seen.load(Relaxed) < posted {
                thread::sleep(Duration::from_micros(50));
            }
        }
        ALLOCATOR.total_allocated() - before
    };
    // The first rounds grow the store and the wait lists, and the test runner allocates now and then.
    assert!((0..20).any(|_| bytes_allocated_in_a_round() == 0));
}

#[test]
fn promise_4_memory_stays_flat_while_a_listener_is_stuck() {
    let posts = 1_000_000
        * std::env::var("FLINTBUS_STRESS")
            .map_or(1, |scale| scale.parse::<u64>().unwrap().min(100));
    let live_bytes = || ALLOCATOR.allocated() as i64;
    for overflow in [Overflow::DropNewest, Overflow::DropOldest] {
        let (_alone, bus) = alone::<Arc<u64>>(1024);
        let (_release, latch) = mpsc::channel::<()>();
        bus.listener("stuck")
            .overflow(overflow)
            .spawn(move |_: &Arc<u64>| _ = latch.recv())
            .unwrap();
        let healthy = bus.listener("healthy").spawn(|_: &Arc<u64>| ()).unwrap();
        let (before, mut peak) = (live_bytes(), 0);
        for _ in 0..100 {
            (0..posts / 100).for_each(|event| bus.post(Arc::new(event)).unwrap());
            healthy.flush(WATCHDOG).unwrap();
            peak = peak.max(live_bytes() - before);
        }
        println!("{overflow:?}: at most {peak} bytes more during {posts} posts");
        assert!(peak < 256 << 10);
    }
}

#[test]
fn detached_listeners_leave_no_thread_behind() {
    let (_alone, bus) = alone::<u64>(8);
    for event in 0..1000 {
        let visitor = bus.listener("visitor").spawn(|_: &u64| ()).unwrap();
        bus.post(event).unwrap();
        assert_eq!(visitor.detach().delivered, 1);
    }
    asleep("visitor", 0, Duration::ZERO);
}

#[test]
fn many_threads_on_one_core_do_not_collapse() {
    let (_alone, bus) = alone::<u64>(1024);
    let on_one_core = || {
        assert!(core_affinity::set_for_current(
            core_affinity::get_core_ids().unwrap()[0]
        ));
        (0..4).for_each(|_| drop(bus.listener("crowded").spawn(|_: &u64| ())));
        thread::scope(|scope| {
            for _ in 0..8 {
                scope.spawn(|| {
                    (0..125_000).for_each(|event| bus.post_timeout(event, WATCHDOG).unwrap())
                });
            }
        });
    };
    thread::scope(|scope| scope.spawn(on_one_core).join().unwrap());
    assert!(
        bus.stop()
            .listeners
            .iter()
            .all(|listener| listener.delivered == 1_000_000)
    );
}
