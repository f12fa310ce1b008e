//! A thread that posts flat out holds a lease on the tail, which others have to revoke.

use std::sync::atomic::AtomicBool;
use std::time::Instant;

use super::*;

/// Posts one event, and returns whether that took no atomic read-modify-write.
fn post_is_plain(scene: &Scene) -> bool {
    let (event, is_plain) = (scene.begun.fetch_add(1, SeqCst), AtomicBool::new(true));
    let note = |_| is_plain.fetch_and(!stepping::is_before_a_locked_instruction(), SeqCst);
    stepping::during(&note, || scene.bus.post(event).unwrap());
    is_plain.into_inner()
}

/// Posts flat out, and then up to a little way into a block, where a lease has slots left.
fn sprint(scene: &Scene) {
    const EVENTS: u64 = 1 << 14;
    let first = scene.begun.fetch_add(EVENTS, SeqCst);
    let events = Vec::from_iter(first..first + EVENTS);
    scene.bus.post_slice(&events).unwrap();
    scene.post(BLOCK + 2 - first % BLOCK);
}

/// A bus on which this thread holds a lease, with a dozen slots left.
fn leased() -> (Bus<u64>, &'static Scene) {
    let ((bus, scene), began) = (Scene::of(Bus::builder().history(3)), Instant::now());
    // A fence that a sandbox has ruled out is tried again for a sole poster.
    drop(bus.sole_poster());
    sprint(scene);
    while !post_is_plain(scene) {
        assert!(began.elapsed() < WATCHDOG, "no lease was taken");
        sprint(scene);
    }
    (bus, scene)
}

#[test]
fn try_post_returns_wherever_the_holder_is() {
    let (_alone, (_bus, scene)) = (alone(), leased());
    scene.post_during("posts under a lease, and the next", || scene.post(BLOCK));
}

#[test]
fn try_post_returns_wherever_a_revocation_is() {
    let (_alone, (_bus, scene)) = (alone(), leased());
    let rival = thread::spawn(|| scene.post_during("a revocation", || scene.post(1)));
    rival.join().unwrap();
    assert!(!post_is_plain(scene));
}

#[test]
fn the_holder_goes_on_after_a_signal_handler_has_posted() {
    let _alone = alone();
    let was_interrupted = |&chosen: &u64| {
        let (bus, _) = leased();
        let (before, posted) = (bus.stats().accepted, OnceLock::new());
        let interrupt = |step| step < chosen || posted.set(bus.try_post(1)).is_err();
        stepping::during(&interrupt, || bus.post(2).unwrap());
        bus.post(3).unwrap();
        let count = bus.stats().accepted - before;
        let mut receiver = bus.listener("").from_history().subscribe().unwrap();
        let history = Vec::from_iter(std::iter::from_fn(|| Some(*receiver.try_recv().ok()?)));
        let seen = &history[history.len() - count as usize..];
        match posted.get() {
            Some(_) => assert!(seen == [1, 2, 3] || seen == [2, 1, 3], "{seen:?}"),
            None => assert_eq!(seen, [2, 3]),
        }
        posted.get().is_some()
    };
    let places = (0..).step_by(if cfg!(debug_assertions) { 29 } else { 1 });
    assert!(places.take_while(was_interrupted).count() > 10);
}

#[test]
fn a_bus_that_has_lock_free_posts_gives_no_more_leases() {
    let (_alone, (bus, scene)) = (alone(), leased());
    bus.try_post(scene.begun.fetch_add(1, SeqCst)).unwrap();
    for _ in 0..20 {
        sprint(scene);
        assert!(!post_is_plain(scene));
    }
}

/// Makes the system call fail on this thread, as a sandbox would.
fn forbid_membarrier() {
    use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_K, BPF_LD, BPF_RET, BPF_W};
    let rule = |code: u32, jf, k| libc::sock_filter {
        code: code as u16,
        jt: 0,
        jf,
        k,
    };
    let mut rules = [
        rule(BPF_LD | BPF_W | BPF_ABS, 0, 0),
        rule(BPF_JMP | BPF_JEQ | BPF_K, 1, libc::SYS_membarrier as u32),
        rule(
            BPF_RET | BPF_K,
            0,
            libc::SECCOMP_RET_ERRNO | libc::EPERM as u32,
        ),
        rule(BPF_RET | BPF_K, 0, libc::SECCOMP_RET_ALLOW),
    ];
    let program = libc::sock_fprog {
        len: 4,
        filter: rules.as_mut_ptr(),
    };
    // SAFETY: the kernel copies the rules, which bind only this thread.
    unsafe {
        assert_eq!(libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), 0);
        assert_eq!(
            libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &program),
            0
        );
    }
}

#[test]
fn a_thread_that_may_not_use_the_kernels_fence_still_revokes_and_ends_all_leasing() {
    let (_alone, (bus, scene)) = (alone(), leased());
    let sandboxed = thread::spawn(|| {
        forbid_membarrier();
        scene.post(1);
    });
    sandboxed.join().unwrap();
    sprint(scene);
    assert!(!post_is_plain(scene));
    assert_eq!(bus.stats().accepted, scene.begun.load(SeqCst));
}

/// There are 63 leases, and a thread that ends leaves its own to a later one.
#[test]
fn threads_that_come_and_go_each_get_a_lease() {
    let _alone = alone();
    for _ in 0..70 {
        thread::spawn(|| drop(leased())).join().unwrap();
    }
}
