use flintbus::events::TaskLocality::*;
use flintbus::scheduler::{LocalityConfig, SchedulerConfig};

use crate::rig::*;

fn with_racks(racks: &[(&str, &str)]) -> SchedulerConfig {
    let racks = racks
        .iter()
        .map(|(host, rack)| ((*host).into(), (*rack).into()))
        .collect();
    SchedulerConfig {
        locality: Some(LocalityConfig {
            racks,
            ..Default::default()
        }),
        ..plain()
    }
}

#[test]
fn a_dead_executors_host_is_next_best_at_once() {
    let mut rig = Rig::new(with_racks(&[]), &[("h1", 1), ("h1", 1)]);
    rig.lose(0);
    rig.submit(&source(1));
    rig.add(2, "h2", 1);
    let data = cached(&source(1));
    rig.put_in_cache(&data, 0, 0);
    rig.submit(&data);
    assert_eq!(rig.running(), [(0, 0)], "h2 is refused");
    rig.add(3, "h1", 1);
    let task = rig.task(1, 0);
    assert_eq!((task.executor.0, rig.info(&task).locality), (3, NodeLocal));
}

#[test]
fn each_level_uses_up_its_own_wait() {
    let config = with_racks(&[("h1", "r1"), ("h2", "r1"), ("h3", "r3")]);
    let mut rig = Rig::new(config, &[("h2", 1), ("h3", 1)]);
    rig.submit(&source(2));
    rig.add(2, "h1", 3);
    rig.submit(&source_on(&["h1", "h2", "h3"]));
    assert_eq!(rig.launched(1), [0]);
    rig.wait(2999);
    assert_eq!(rig.launched(1), [0]);
    rig.wait(1);
    assert_eq!(rig.launched(1), [0, 1]);
    rig.wait(2999);
    assert_eq!(rig.launched(1), [0, 1]);
    rig.wait(1);
    let levels = [0, 1, 2].map(|partition| rig.info(&rig.task(1, partition)).locality);
    assert_eq!(levels, [NodeLocal, RackLocal, Any]);
    rig.run_to_end();
}

#[test]
fn tasks_without_a_preference_never_wait() {
    let mut rig = Rig::new(with_racks(&[]), &[("h1", 1), ("h2", 2)]);
    rig.submit(&source_on(&["h1", "h1", ""]));
    assert_eq!(rig.running(), [(0, 0), (0, 2)]);
    assert_eq!(rig.info(&rig.task(0, 2)).locality, ProcessLocal);
}

#[test]
fn a_preference_for_a_host_without_executors_costs_no_wait() {
    let mut rig = Rig::new(with_racks(&[]), &[("h1", 2)]);
    rig.submit(&source_on(&["elsewhere", "elsewhere"]));
    assert_eq!(rig.running(), [(0, 0), (0, 1)]);
}

#[test]
fn the_timer_restarts_while_no_core_is_refused() {
    let mut rig = Rig::new(with_racks(&[]), &[("h1", 1)]);
    rig.submit(&source_on(&["h1"; 4]));
    rig.wait(2000);
    rig.finish(0, 0);
    rig.add(1, "h2", 1);
    rig.wait(2000);
    rig.finish(0, 1);
    assert_eq!(rig.running(), [(0, 2)], "the wait restarted at 2 s");
    rig.wait(1000);
    assert_eq!(
        rig.running(),
        [(0, 2), (0, 3)],
        "but not at 4 s, after h2 had been refused"
    );
}

#[test]
fn a_job_that_waits_leaves_the_core_to_the_next() {
    let mut rig = Rig::new(with_racks(&[]), &[("h1", 1), ("h2", 1)]);
    rig.submit(&source_on(&["h1", "h1"]));
    rig.submit(&source(1));
    assert_eq!(rig.running(), [(0, 0), (1, 0)]);
}

#[test]
fn preferences_come_from_the_cache_then_through_narrow_parents() {
    let mut rig = Rig::new(with_racks(&[]), &[("h0", 2), ("h1", 2), ("h2", 2)]);
    let (left, right) = (cached(&source_on(&["h1", "h1"])), source_on(&["h0"]));
    rig.put_in_cache(&left, 1, 2);
    rig.submit(&dataset(3, vec![narrow(&left, 0), narrow(&right, 2)]).into());
    assert_eq!(
        [0, 1, 2].map(|partition| rig.task(0, partition).executor.0),
        [1, 2, 0]
    );
    assert_eq!(rig.info(&rig.task(0, 1)).locality, ProcessLocal);
}

#[test]
fn a_reducer_goes_to_its_input() {
    let mut rig = Rig::new(with_racks(&[]), &[("h0", 2), ("h1", 2), ("h2", 2)]);
    rig.submit(&shuffled(&source_on(&["h1"]), 0, 2));
    rig.finish(0, 0);
    assert_eq!(
        [0, 1].map(|partition| rig.task(1, partition).executor.0),
        [1, 1]
    );
}
