//! A job's log, as Spark's History Server and `flintbus replay` each see it.

#[path = "../eventlog/server.rs"]
mod server;

use std::path::Path;
use std::process::Command;

use flintbus::context::{Context, Result};
use flintbus::dataset::{Accumulator, Dataset, Plan};
use serde_json::Value;

use crate::support::*;

/// Two shuffles that spill, a cache, an accumulator, and tasks that fail `failures` times.
fn eventful(plan: &Plan, (seen, failures): (Accumulator<i64>, u32)) -> Result<Dataset<u64>> {
    let pairs = plan
        .parallelize(0..5000u64, 3)
        .try_map_partitions(move |partition| {
            seen.add(1);
            if partition.attempt() < failures {
                Err("not yet")
            } else {
                Ok(partition.map(|n| (n % 1000, n)))
            }
        });
    Ok(pairs
        .reduce_by_key(|a, b| a + b)
        .cache()
        .sort_by_key()
        .map(|(_, sum)| sum))
}

#[test]
#[ignore = "needs Spark, in SPARK_HOME"]
fn the_history_server_and_replay_agree() {
    let (logs, scratch) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let settings = [
        "spark.eventLog.enabled=true",
        &setting("spark.eventLog.dir", logs.path()),
        &setting("spark.local.dir", scratch.path()),
        "spark.memory.fraction=0.00003",
    ];
    let context = builder("local[2,2]", &settings)
        .plan(eventful)
        .start()
        .unwrap();
    let dataset = context
        .share(eventful, (context.accumulator("seen"), 1))
        .unwrap();
    context
        .job()
        .description("first")
        .group("nightly")
        .run(collect_shared, dataset.clone())
        .unwrap();
    files_under(scratch.path())
        .iter()
        .for_each(|file| flip_a_byte(file, 30));
    context.run(collect_shared, dataset).unwrap();
    let doomed = context
        .share(eventful, (context.accumulator("unseen"), 2))
        .unwrap();
    assert_fails(context.run(collect_shared, doomed), &["not yet"]);
    context.stop().unwrap();
    assert_they_agree(&context, logs.path(), [4, 10, 1]);
}

#[cfg(target_os = "linux")]
#[test]
#[ignore = "needs Spark, in SPARK_HOME"]
fn they_agree_on_a_cluster_that_loses_an_executor() {
    use crate::cluster::{plans, rig};
    let logs = tempfile::tempdir().unwrap();
    let settings = [
        "spark.eventLog.enabled=true",
        &setting("spark.eventLog.dir", logs.path()),
    ];
    let app = rig::App::start(rig::TWO, &settings);
    let numbers = app.share(plans::shuffled, ()).unwrap();
    app.run(collect_shared, numbers.clone()).unwrap();
    app.kill_and_await("executor-0", 1);
    app.run(collect_shared, numbers).unwrap();
    assert_fails(app.run(plans::crash, ()), &["executor lost"]);
    app.finish();
    assert_they_agree(&app, logs.path(), [3, 5, 6]);
}

/// `least` is how many jobs, stages and executors there must be.
fn assert_they_agree(context: &Context, logs: &Path, least: [usize; 3]) {
    let (mut server, log) = (server::Server::start(logs), logs.join(&names_in(logs)[0]));
    let views = [
        ("jobs", "jobs"),
        ("stages", "stages"),
        ("executors", "allexecutors"),
    ];
    for ((view, path), least) in views.into_iter().zip(least) {
        let spark: Value =
            serde_json::from_slice(&server.get(&format!("{}/{path}", context.app_id()))).unwrap();
        let replay = Command::new(env!("CARGO_BIN_EXE_flintbus"))
            .arg("replay")
            .arg(&log)
            .args(["--json", view])
            .output()
            .unwrap();
        assert!(
            replay.status.success() && spark.as_array().unwrap().len() >= least,
            "{spark:#}"
        );
        assert_eq!(
            serde_json::from_slice::<Value>(&replay.stdout).unwrap(),
            spark,
            "{view}"
        );
    }
    let application: Value = serde_json::from_slice(&server.get(context.app_id())).unwrap();
    assert_eq!(
        (
            &application["name"],
            &application["attempts"][0]["completed"]
        ),
        (&"test".into(), &true.into())
    );
}
