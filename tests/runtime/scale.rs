//! Long iterations, and inputs that strain the memory setting.

use std::fs;
use std::path::PathBuf;

use flintbus::context::Result;
use flintbus::dataset::{Action, Dataset, Plan, SharedDataset};

use crate::examples::{Run, program};
use crate::support::*;

#[test]
fn an_iterations_log_grows_in_proportion_to_its_rounds() {
    let log_size = |rounds: u32| {
        let run = Run::on("a b\nb c\nc d\nd b\ne a\n");
        fs::create_dir(run.path("logs")).unwrap();
        let settings = ["enabled=true", "dir=logs", "compress=false"];
        let mut command = run.command(program("pagerank"));
        command.args(settings.map(|it| format!("--conf=spark.eventLog.{it}")));
        command.args([
            "--tolerance=0",
            &format!("--iterations={rounds}"),
            "in",
            "out",
        ]);
        assert!(command.status().unwrap().success());
        let logs = files_under(&run.path("logs"));
        logs.iter()
            .map(|log| log.metadata().unwrap().len())
            .sum::<u64>()
    };
    let (short, long) = (log_size(30), log_size(300));
    assert!(long < 12 * short, "{short} and {long} bytes");
}

#[test]
fn a_long_iteration_recovers_from_losing_all_its_shuffles() {
    fn first(plan: &Plan, (): ()) -> Result<Dataset<u64>> {
        Ok(plan.parallelize([0, 1000], 2))
    }
    fn next(plan: &Plan, numbers: SharedDataset<u64>) -> Result<Dataset<u64>> {
        Ok(plan.dataset(&numbers)?.map(|n| n + 1).repartition(1))
    }
    let directory = tempfile::tempdir().unwrap();
    let settings = [&*setting("spark.local.dir", directory.path())];
    let context = builder("local[2]", &settings)
        .plan(first)
        .plan(next)
        .start()
        .unwrap();
    let mut numbers = context.share(first, ()).unwrap();
    for round in 1..=22 {
        numbers = context.share(next, numbers).unwrap();
        if round == 20 {
            for file in files_under(directory.path()) {
                fs::remove_file(file).unwrap();
            }
        }
        let read = context.run(collect_shared, numbers.clone()).unwrap();
        assert_eq!(read, [round, 1000 + round]);
    }
}

#[test]
fn a_hot_keys_values_come_back_from_disk_in_order() {
    fn check(plan: &Plan, count: u64) -> Result<Action<Vec<(bool, u64)>>> {
        let hot = plan.parallelize((0..count).map(|n| (0, n)), 3);
        let groups = hot.group_by_key().map(move |(_, values)| {
            let is_whole =
                values.iter().eq(0..count) && Vec::from(values.clone()).len() == values.len();
            (is_whole, values.into_iter().sum())
        });
        let twice = plan
            .parallelize([(0, ()), (0, ())], 1)
            .join(&hot)
            .map(|(_, ((), n))| n);
        let joined = twice
            .coalesce(1)
            .map_partitions(move |it| [(it.eq((0..count).chain(0..count)), 0)]);
        let copied = hot
            .group_by_key()
            .cache()
            .map(move |(_, it)| (it.into_iter().eq(0..count), 1));
        Ok(groups.union(&joined).union(&copied).collect())
    }
    let context = builder("local[2]", &["spark.executor.memory=2m"])
        .plan(check)
        .start()
        .unwrap();
    let expected = [(true, 79_999 * 40_000), (true, 0), (true, 1)];
    assert_eq!(context.run(check, 80_000).unwrap(), expected);
}

#[test]
fn a_sort_that_samples_only_some_of_a_file_still_cuts_it_evenly() {
    fn sizes(plan: &Plan, path: PathBuf) -> Result<Action<Vec<usize>>> {
        let sorted = plan
            .text_file(path)?
            .shuffle_partitions(4)
            .sort_by(String::clone);
        Ok(sorted.map_partitions(|lines| [lines.count()]).collect())
    }
    let directory = tempfile::tempdir().unwrap();
    let lines = |range: std::ops::Range<u32>| {
        String::from_iter(range.map(|n| format!("{n:07}{:500}\n", "")))
    };
    fs::write(directory.path().join("a"), lines(0..20_000)).unwrap();
    let compressed = zstd::encode_all(lines(20_000..40_000).as_bytes(), 1).unwrap();
    fs::write(directory.path().join("b"), compressed).unwrap();
    let context = builder("local", &["spark.files.maxPartitionBytes=6m"])
        .plan(sizes)
        .start()
        .unwrap();
    let sizes = context.run(sizes, directory.path().into()).unwrap();
    assert_eq!(sizes.iter().sum::<usize>(), 40_000);
    assert!(
        sizes.iter().all(|size| (6_000..14_000).contains(size)),
        "{sizes:?}"
    );
}

/// Runs a program on `input` to its end, and returns its peak resident size in MiB.
#[cfg(target_os = "linux")]
fn peak_memory(input: &str, words: &[&str]) -> u64 {
    let run = Run::on(input);
    let mut command = run.command(program(words[0]));
    // Whether huge pages round up what the allocator takes depends on the machine.
    command.env("MIMALLOC_ALLOW_THP", "0");
    // The allocator returns freed pages after a delay, so how many it holds depends on timing.
    command.env("MIMALLOC_PURGE_DELAY", "0");
    let mut child = command
        .args(&words[1..])
        .args(["in", "out"])
        .spawn()
        .unwrap();
    let (status, mut peak) = (format!("/proc/{}/status", child.id()), 0);
    wait_until(|| {
        let status = fs::read_to_string(&status).unwrap_or_default();
        let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:"));
        peak = line.map_or(peak, |it| it.trim_end_matches("kB").trim().parse().unwrap());
        child.try_wait().unwrap().is_some()
    });
    assert!(child.wait().unwrap().success());
    peak >> 10
}

/// Without the limits, each of these takes over 100 MiB more than on no input.
#[cfg(target_os = "linux")]
#[test]
fn the_memory_setting_holds_for_a_huge_line_a_hot_key_and_many_threads() {
    let long_lines =
        String::from_iter((0..100_000u64).map(|n| format!("{:01000}\n", n * 7919 % 100_003)));
    let small_splits = "--conf=spark.files.maxPartitionBytes=2m";
    for (input, words) in [
        (
            &"a b ".repeat(2 << 20),
            &["wordcount", "--master=local[2]"][..],
        ),
        (
            &long_lines,
            &["job_programs", "--master=local[2]", "--job=hot-key"],
        ),
        (&long_lines, &["sort", "--master=local[64]", small_splits]),
    ] {
        let words = [words, &["--conf=spark.executor.memory=32m"]].concat();
        let (idle, peak) = (peak_memory("", &words), peak_memory(input, &words));
        assert!(
            peak.saturating_sub(idle) <= 32,
            "{words:?}: {peak} MiB, and {idle} on no input"
        );
    }
}
