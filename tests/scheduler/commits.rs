use flintbus::env::commit_coordinator::{CommitCoordinator, OutputCommitCoordinator};
use flintbus::env::ids::{StageId, TaskId};
use flintbus::scheduler::{Cancel, Input, TaskFailure};

use crate::rig::*;

fn may_commit(rig: &Rig, task: &Launched) -> bool {
    rig.commits.can_commit(task.stage, task.partition, task.id)
}

#[test]
fn only_the_holders_end_frees_the_right() {
    let (commits, stage) = (OutputCommitCoordinator::default(), StageId(1));
    let ask = |task| commits.can_commit(stage, 0, TaskId(task));
    assert!(!ask(0), "the stage is unknown");
    commits.stage_started(stage);
    assert_eq!([ask(0), ask(0), ask(1)], [true, false, false]);
    commits.task_failed(stage, 0, TaskId(1));
    assert!(!ask(2));
    commits.task_failed(stage, 0, TaskId(0));
    assert_eq!(
        [ask(0), ask(1), ask(3), ask(4)],
        [false, false, true, false]
    );
    commits.stage_ended(stage);
    assert!(!commits.can_commit(stage, 1, TaskId(5)));
}

#[test]
fn a_retry_commits_after_the_first_commit_failed() {
    let mut rig = Rig::new(plain(), &[("a", 1)]);
    rig.submit(&source(1));
    let first = rig.task(0, 0);
    assert!(may_commit(&rig, &first));
    rig.fail(&first, error("rename failed"));
    assert!(may_commit(&rig, &rig.task(0, 0)));
    rig.run_to_end();
    assert!(
        !rig.commits.can_commit(first.stage, 7, TaskId(9)),
        "the stage has ended"
    );
}

#[test]
fn a_task_on_a_lost_executor_may_not_commit() {
    let mut rig = Rig::new(plain(), &[("a", 1), ("b", 1)]);
    rig.submit(&source(1));
    let first = rig.task(0, 0);
    rig.lose(0);
    assert!(!may_commit(&rig, &first));
    assert!(may_commit(&rig, &rig.task(0, 0)));
}

#[test]
fn denials_neither_count_as_failures_nor_finish_the_job() {
    let mut rig = Rig::new(plain(), &[("a", 1)]);
    let job = rig.submit(&source(1));
    for _ in 0..20 {
        rig.fail(&rig.task(0, 0), TaskFailure::CommitDenied);
    }
    assert_eq!(rig.result(job), None);
    rig.send(Input::Cancel(Cancel::All));
    rig.run_to_end();
    assert_eq!(rig.delivered(job), [0; 0]);
}

#[test]
fn the_right_survives_a_stage_retry() {
    let mut rig = Rig::new(plain(), &[("a", 4)]);
    rig.submit(&shuffled(&source(1), 0, 2));
    rig.finish(0, 0);
    let holder = rig.task(1, 0);
    assert!(may_commit(&rig, &holder));
    rig.fail_fetch(&rig.task(1, 1), 0, 0, 0);
    rig.wait(200);
    rig.finish(0, 0);
    let rival = rig.task(1, 0);
    assert_eq!((rival.stage_attempt, rival.attempt), (1, holder.attempt));
    assert!(!may_commit(&rig, &rival));
    rig.run_to_end();
}
