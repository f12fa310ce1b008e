use flintbus::env::ids::{JobId, ShuffleId};
use flintbus::scheduler::{Action, Input, JobError};

use crate::rig::*;

/// Runs both maps of stage 0, on executors 0 and 1.
fn mapped(data: &Node) -> Rig {
    let mut rig = Rig::new(plain(), &[("a", 4), ("b", 4)]);
    rig.submit(data);
    rig.finish(0, 0);
    rig.finish(0, 1);
    rig
}

fn rerun_map_0(rig: &mut Rig, failing: &Launched, fingerprint: u64) {
    rig.fail_fetch(failing, 0, 0, 0);
    rig.wait(200);
    rig.send(Input::TaskEnded(Rig::success(&rig.task(0, 0), fingerprint)));
}

#[test]
fn changed_output_fails_a_job_that_has_delivered() {
    let changed = Err(JobError::OutputChanged {
        shuffle: ShuffleId(0),
    });
    for (fingerprint, result) in [(0, Ok(())), (1, changed)] {
        let mut rig = mapped(&shuffled(&source(2), 0, 2));
        rig.finish(1, 0);
        let failing = rig.task(1, 1);
        rerun_map_0(&mut rig, &failing, fingerprint);
        rig.run_to_end();
        assert_eq!(rig.result(JobId(0)), Some(result));
    }
}

#[test]
fn changed_output_reruns_every_consumer() {
    for (fingerprint, reruns) in [(0, 1), (1, 2)] {
        let mut rig = mapped(&shuffled(&shuffled(&source(2), 0, 2), 1, 1));
        let (failing, kept) = (rig.task(1, 0), rig.task(1, 1));
        assert_eq!(kept.executor.0, 1);
        rig.succeed(&kept);
        rerun_map_0(&mut rig, &failing, fingerprint);
        rig.run_to_end();
        assert_eq!(rig.launched(1).len(), 2 + reruns);
    }
}

#[test]
fn nothing_restarts_until_the_old_readers_have_ended_and_their_caches_are_dropped() {
    let data = cached(&shuffled(&source(2), 0, 2));
    let mut rig = mapped(&data);
    let (failing, stale) = (rig.task(1, 0), rig.task(1, 1));
    rerun_map_0(&mut rig, &failing, 1);
    rig.wait(5000);
    assert_eq!((rig.killed(), rig.running.len()), (vec![stale.id], 1));
    rig.succeed(&stale);
    assert!(matches!(rig.actions.last(), Some(Action::DiscardCached(id)) if *id == data.id));
    rig.run_to_end();
    assert_eq!(rig.launched(1), [0, 1, 0, 1]);
}

#[test]
fn output_that_nobody_has_read_may_change() {
    let mut rig = Rig::new(plain(), &[("a", 1), ("b", 2)]);
    rig.submit(&shuffled(&source(2), 0, 1));
    rig.finish(0, 0);
    rig.lose(0);
    rig.send(Input::TaskEnded(Rig::success(&rig.task(0, 0), 1)));
    rig.finish(0, 1);
    assert_eq!(rig.running(), [(1, 0)]);
}
