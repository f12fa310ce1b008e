//! Text files in and out.

use std::fs;
use std::path::PathBuf;

use flintbus::context::{Context, Result};
use flintbus::dataset::{Action, Dataset, Plan, SharedDataset};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::support::*;

fn lines(plan: &Plan, path: PathBuf) -> Result<Action<Vec<String>>> {
    Ok(plan.text_file(path)?.collect())
}

pub fn save(plan: &Plan, (directory, poison): (PathBuf, u32)) -> Result<Action<()>> {
    let numbers = plan
        .parallelize(0..6, 3)
        .try_map(move |n| if n == poison { Err("poison") } else { Ok(n) });
    Ok(numbers.save_as_text_file(directory))
}

fn start(settings: &[&str]) -> Context {
    builder("local[2]", settings)
        .plan(lines)
        .plan(save)
        .start()
        .unwrap()
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 100, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn any_split_gives_every_line_once(texts in prop::collection::vec("[aé\n\r ]{0,40}", 0..4), split in 1..30u32, mark: bool) {
        let directory = tempfile::tempdir()?;
        for (number, text) in texts.iter().enumerate() {
            fs::write(directory.path().join(number.to_string()), format!("{}{text}", if mark { "\u{feff}" } else { "" }))?;
        }
        let context = start(&[&format!("spark.files.maxPartitionBytes={split}")]);
        prop_assert_eq!(context.run(lines, directory.path().into())?, Vec::from_iter(texts.iter().flat_map(|text| text.lines())));
    }
}

#[test]
fn a_path_is_a_file_a_directory_or_a_glob() {
    let (directory, context) = (tempfile::tempdir().unwrap(), start(&[]));
    let read = |path: &str| context.run(lines, directory.path().join(path));
    fs::create_dir(directory.path().join("in")).unwrap();
    for name in ["b.txt", "a.txt", "[c].log", "_SUCCESS", ".a.txt"] {
        fs::write(directory.path().join("in").join(name), name).unwrap();
    }
    assert_eq!(read("in").unwrap(), ["[c].log", "a.txt", "b.txt"]);
    assert_eq!(read("i?").unwrap(), read("in").unwrap());
    assert_eq!(read("*/*.txt").unwrap(), ["a.txt", "b.txt"]);
    assert_eq!(read("in/[c].log").unwrap(), ["[c].log"]);
    assert_fails(read("in/*.csv"), &["*.csv", "no file matches"]);
    assert_fails(read("out"), &["cannot read", "out"]);
    assert_fails(read(""), &["a directory inside the input"]);
    fs::create_dir(directory.path().join("in/_temporary")).unwrap();
    assert_fails(read("in"), &["has not finished"]);
}

#[test]
fn input_that_is_not_text_or_has_shrunk_is_an_error_with_its_place() {
    fn listed(plan: &Plan, path: PathBuf) -> Result<Dataset<String>> {
        plan.text_file(path)
    }
    fn count(plan: &Plan, lines: SharedDataset<String>) -> Result<Action<u64>> {
        Ok(plan.dataset(&lines)?.count())
    }
    let directory = tempfile::tempdir().unwrap();
    let (path, context) = (
        directory.path().join("menu"),
        builder("local", &[])
            .plan(listed)
            .plan(count)
            .start()
            .unwrap(),
    );
    fs::write(&path, b"tea\ncaf\xe9\n").unwrap();
    let dataset = context.share(listed, path.clone()).unwrap();
    assert_fails(
        context.run(count, dataset.clone()),
        &["menu", "not UTF-8 text at byte 7"],
    );
    fs::write(&path, "tea\n").unwrap();
    assert_fails(context.run(count, dataset), &["menu", "shrunk"]);
}

#[test]
fn output_is_whole_or_absent_and_never_overwritten() {
    let (directory, context) = (tempfile::tempdir().unwrap(), start(&[]));
    let output = directory.path().join("new/out");
    assert_fails(context.run(save, (output.clone(), 5)), &["poison"]);
    assert!(!output.exists());
    context.run(save, (output.clone(), 9)).unwrap();
    assert_fails(context.run(save, (output.clone(), 9)), &["already exists"]);
    assert_eq!(
        names_in(&output),
        ["_SUCCESS", "part-00000", "part-00001", "part-00002"]
    );
    assert_eq!(
        context.run(lines, output).unwrap(),
        ["0", "1", "2", "3", "4", "5"]
    );
}

#[test]
fn a_long_line_is_read_whole_up_to_the_limit() {
    let (file, context) = (
        tempfile::NamedTempFile::new().unwrap(),
        start(&["spark.files.maxPartitionBytes=200k"]),
    );
    let long = "é".repeat(300_000);
    fs::write(&file, format!("a\n{long}\nb\n")).unwrap();
    assert!(context.run(lines, file.path().into()).unwrap() == ["a", &long, "b"]);
    file.as_file().set_len(130 << 20).unwrap();
    assert_fails(
        context.run(lines, file.path().into()),
        &["the line at byte 600005 is longer than 128 MiB"],
    );
}
