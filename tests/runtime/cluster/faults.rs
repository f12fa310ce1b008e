//! Seeded runs of one job, in which executors are killed, frozen or cut off, or files are damaged.
//!
//! The seed chooses the faults, the task starts that set them off and the delays after those.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use flintbus::events::{SparkEvent, TaskEndReason};

use super::namespaces;
use super::plans::*;
use super::rig::*;
use crate::support::*;

/// How many the job has when nothing goes wrong.
const TASKS: u32 = 30;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Fault {
    Kill,
    Freeze,
    Damage,
    CutOff,
}

impl Fault {
    /// Returns whether there was anything to harm.
    fn inflict(
        self,
        executor: u32,
        (app_id, scratch): (&str, &Path),
        random: &mut fastrand::Rng,
    ) -> bool {
        let role = format!("executor-{executor}");
        let signal = |signal| {
            let process = processes_of(app_id)
                .into_iter()
                .find(|process| process.is(&role));
            process.inspect(|process| process.signal(signal)).is_some()
        };
        match self {
            Self::Kill => signal("KILL"),
            Self::Freeze => signal("STOP"),
            Self::CutOff => {
                namespaces::cut_off(executor);
                true
            }
            Self::Damage => {
                let mut files = files_under(scratch);
                files.retain(|file| file.extension() == Some("data".as_ref()));
                random
                    .choice(files)
                    .is_some_and(|file| damage(&file, random).is_ok())
            }
        }
    }
}

/// It fails if the file has gone meanwhile.
fn damage(path: &Path, random: &mut fastrand::Rng) -> std::io::Result<()> {
    use std::os::unix::fs::FileExt;
    let file = std::fs::File::options().read(true).write(true).open(path)?;
    let (at, mut byte) = (random.u64(..file.metadata()?.len().max(1)), [0]);
    if random.u8(..4) == 0 {
        return file.set_len(at);
    }
    file.read_exact_at(&mut byte, at)?;
    file.write_all_at(&[!byte[0]], at)
}

/// What the runs went through.
#[derive(Debug, Default)]
struct Totals {
    faults: BTreeMap<Fault, u32>,
    lost_executors: usize,
    fetch_failures: usize,
}

fn run(seed: u64, kinds: &[Fault], settings: &[&str], totals: &Arc<Mutex<Totals>>) {
    let mut random = fastrand::Rng::with_seed(seed);
    let service = format!("spark.shuffle.service.enabled={}", random.bool());
    let own = [
        "spark.network.timeout=1500ms",
        "spark.locality.wait=50ms",
        "spark.executor.instances=3",
        &service,
    ];
    let app = App::start("local-cluster[3,1,64]", &[&own[..], settings].concat());
    let mut due = BTreeMap::new();
    for _ in 0..random.u32(1..=3) {
        due.insert(random.u32(..TASKS), *random.choice(kinds).unwrap());
    }
    let plan = format!("seed {seed}: {due:?}, {service}");
    let (app_id, scratch, inflicted) = (
        app.app_id().to_owned(),
        app.scratch().to_owned(),
        Arc::clone(totals),
    );
    let mut started = 0;
    let saboteur = move |event: &SparkEvent| {
        let SparkEvent::TaskStart(task) = event else {
            return;
        };
        if let Some(fault) = due.remove(&started) {
            std::thread::sleep(Duration::from_micros(random.u64(..3000)));
            let executor = task.task_info.executor_id.parse().unwrap();
            let harmed = fault.inflict(executor, (&app_id, &scratch), &mut random);
            *inflicted.lock().unwrap().faults.entry(fault).or_default() += u32::from(harmed);
        }
        started += 1;
    };
    let saboteur = app.bus().listener("saboteur").spawn(saboteur).unwrap();

    let (directory, seen) = (tempfile::tempdir().unwrap(), app.accumulator("seen"));
    let output = directory.path().join("out");
    let result = app.run(
        report,
        (app.broadcast(&seed).unwrap(), seen.clone(), output.clone()),
    );
    result.unwrap_or_else(|error| panic!("{plan}: {error}"));
    saboteur.flush(Duration::MAX).unwrap();
    app.finish();
    let parts = (0..6).map(|part| format!("part-0000{part}"));
    assert!(names_in(&output).into_iter().skip(1).eq(parts), "{plan}");
    assert!(read_output(&output) == expected_report(seed), "{plan}");
    assert_eq!(
        (seen.value(), saboteur.stats().panics),
        (REPORT_RECORDS as i64, 0),
        "{plan}"
    );
    let mut committed = app.events(|event| match event {
        SparkEvent::TaskEnd(task) if task.reason == TaskEndReason::Success => {
            (task.task_metrics.as_ref()?.output.records_written > 0)
                .then_some(task.task_info.partition_id)
        }
        _ => None,
    });
    committed.sort_unstable();
    assert_eq!(committed, [0, 1, 2, 3, 4, 5], "{plan}");
    let mut totals = totals.lock().unwrap();
    totals.lost_executors += app.losses().len();
    totals.fetch_failures += app.fetch_failures().len();
}

/// `FLINTBUS_FAULT_SEEDS=FIRST..END` chooses others.
fn run_all(seeds: Range<u64>, kinds: &[Fault], settings: &[&str], between: impl Fn()) {
    let seeds = std::env::var("FLINTBUS_FAULT_SEEDS").map_or(seeds, |range| {
        let (first, end) = range.split_once("..").unwrap();
        first.parse().unwrap()..end.parse().unwrap()
    });
    let totals = Arc::default();
    for seed in seeds.clone() {
        run(seed, kinds, settings, &totals);
        between();
    }
    let totals = totals.lock().unwrap();
    println!("seeds {seeds:?}: {totals:?}");
    assert!(totals.lost_executors > 0, "{totals:?}");
}

#[test]
fn a_few_runs_on_one_host_give_the_right_output_once() {
    run_all(
        0..6,
        &[Fault::Kill, Fault::Freeze, Fault::Damage],
        &[],
        || (),
    );
}

#[test]
#[ignore = "needs root and iproute2, to make network namespaces"]
fn a_hundred_runs_on_several_hosts_give_the_right_output_once() {
    namespaces::among_hosts(|| {
        let settings = namespaces::settings();
        let settings = Vec::from_iter(settings.iter().map(String::as_str));
        let kinds = [Fault::Kill, Fault::Freeze, Fault::Damage, Fault::CutOff];
        run_all(0..100, &kinds, &settings, namespaces::reconnect_all);
    });
}
