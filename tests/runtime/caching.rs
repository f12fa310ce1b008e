//! Persisted datasets, and shuffles that later jobs reuse.

use flintbus::context::{Context, Result};
use flintbus::dataset::{Action, Dataset, Plan, StorageLevel};
use flintbus::events::StageStatus;

use crate::support::*;

const RECORDS: u64 = 40_000;

/// Four partitions of 90 kB, which tick `name` when they are computed.
fn persisted(plan: &Plan, (name, level): (String, u8)) -> Result<Dataset<u64>> {
    let numbers = plan
        .parallelize((0..RECORDS).map(|n| n << 47), 4)
        .map_partitions(move |partition| {
            tick(&name);
            partition
        });
    Ok(numbers.persist(
        [
            StorageLevel::Memory,
            StorageLevel::MemoryAndDisk,
            StorageLevel::Disk,
        ][usize::from(level)],
    ))
}

fn assert_whole(numbers: Result<Vec<u64>>) {
    assert!(
        numbers
            .unwrap()
            .into_iter()
            .eq((0..RECORDS).map(|n| n << 47))
    );
}

fn storage_is_empty(context: &Context) -> bool {
    let page = context.metrics().unwrap();
    page.lines()
        .find(|line| line.starts_with("flintbus_memory_storage_bytes"))
        .unwrap()
        .ends_with(" 0")
}

#[test]
fn partitions_are_computed_again_only_if_they_fit_nowhere() {
    let context = builder(
        "local",
        &["spark.executor.memory=1m", "spark.memory.fraction=0.2"],
    )
    .plan(persisted)
    .start()
    .unwrap();
    for (level, computed) in [(0, 6), (1, 4), (2, 4)] {
        let name = format!("level {level}");
        let dataset = context.share(persisted, (name.clone(), level)).unwrap();
        assert_whole(context.run(collect_shared, dataset.clone()));
        assert_whole(context.run(collect_shared, dataset));
        assert_eq!(ticks(&name), computed, "{name}");
        wait_until(|| storage_is_empty(&context));
    }
}

#[test]
fn unpersist_frees_the_partitions() {
    let context = builder("local[2]", &[]).plan(persisted).start().unwrap();
    let dataset = context.share(persisted, ("unpersisted".into(), 0)).unwrap();
    assert_whole(context.run(collect_shared, dataset.clone()));
    assert!(!storage_is_empty(&context));
    dataset.unpersist().unwrap();
    assert!(storage_is_empty(&context));
    assert_whole(context.run(collect_shared, dataset));
    assert_eq!(ticks("unpersisted"), 8);
}

#[test]
fn a_damaged_partition_on_disk_is_computed_again() {
    let directory = tempfile::tempdir().unwrap();
    let context = builder("local[2]", &[&setting("spark.local.dir", directory.path())])
        .plan(persisted)
        .start()
        .unwrap();
    let dataset = context
        .share(persisted, ("damaged cache".into(), 2))
        .unwrap();
    assert_whole(context.run(collect_shared, dataset.clone()));
    flip_a_byte(&files_under(directory.path())[2], 70_000);
    assert_whole(context.run(collect_shared, dataset));
    assert_eq!((ticks("damaged cache"), failed_tasks(&context)), (5, 0));
}

#[test]
fn a_second_job_skips_the_map_stage() {
    fn shuffled(plan: &Plan, (): ()) -> Result<Dataset<u64>> {
        Ok(plan
            .parallelize([3, 1, 3], 2)
            .shuffle_partitions(1)
            .distinct())
    }
    let context = builder("local[2]", &[]).plan(shuffled).start().unwrap();
    let dataset = context.share(shuffled, ()).unwrap();
    for _ in 0..2 {
        assert_eq!(
            context.run(collect_shared, dataset.clone()).unwrap(),
            [1, 3]
        );
    }
    let stages =
        context.status(|status| Vec::from_iter(status.stages().rev().map(|stage| stage.status)));
    assert_eq!(
        stages,
        [
            StageStatus::Complete,
            StageStatus::Complete,
            StageStatus::Skipped,
            StageStatus::Complete
        ]
    );
}

#[test]
fn a_join_does_not_shuffle_sides_that_are_keyed_already() {
    fn joined(plan: &Plan, (): ()) -> Result<Action<u64>> {
        let sums = plan
            .parallelize((0..100).map(|n| (n % 10, n)), 3)
            .reduce_by_key(|a, b| a + b)
            .cache();
        Ok(sums.join(&sums.filter(|(key, _)| *key < 4)).count())
    }
    let context = builder("local[2]", &[]).plan(joined).start().unwrap();
    assert_eq!(context.run(joined, ()).unwrap(), 4);
    assert_eq!(context.status(|status| status.stages().count()), 2);
}
