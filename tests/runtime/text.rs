//! Text files in and out.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use flintbus::context::{Context, Result};
use flintbus::dataset::{Action, Input, Plan};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::support::*;

pub fn lines(plan: &Plan, path: PathBuf) -> Result<Action<Vec<String>>> {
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
        let plain = Vec::from_iter(texts.iter().map(|text| text.replace("\r\n", "\n").replace('\r', "\n")));
        let expected = Vec::from_iter(plain.iter().flat_map(|text| text.lines()));
        prop_assert_eq!(context.run(lines, directory.path().into())?, expected);
    }
}

#[test]
fn lines_end_as_they_do_in_spark_also_between_two_reads() {
    let (file, context) = (tempfile::NamedTempFile::new().unwrap(), start(&[]));
    let read = |text: &str| {
        fs::write(&file, text).unwrap();
        context.run(lines, file.path().into()).unwrap()
    };
    assert_eq!(
        read("pear\rapple\rfig\nkiwi\r\n"),
        ["pear", "apple", "fig", "kiwi"]
    );
    for length in (8189..8194).chain(65_532..65_538).chain(73_724..73_730) {
        let long = "a".repeat(length);
        assert!(
            read(&format!("{long}\r\n\r\r\nb")) == [&long, "", "", "b"],
            "{length}"
        );
    }
}

#[test]
fn input_that_is_not_utf_8_is_an_error_that_names_the_cause() {
    let directory = tempfile::tempdir().unwrap();
    let (path, context) = (
        directory.path().join("menu"),
        start(&["spark.files.maxPartitionBytes=4"]),
    );
    for (bytes, cause) in [
        (
            &b"tea\ncaf\xe9\n"[..],
            "line 2: it is not UTF-8 text at byte 7",
        ),
        (b"t\0e\0a\0\n\0", "UTF-16"),
        (b"\0t\0e\0a\0\n", "UTF-16"),
        (b"\xff\xfe\0\0t\0\0\0", "UTF-32"),
        (b"\xfd7zXZ\0", "xz"),
    ] {
        fs::write(&path, bytes).unwrap();
        assert_fails(context.run(lines, path.clone()), &["menu", cause]);
    }
}

pub fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), Default::default());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn compressed_files_are_read_to_their_last_stream_or_not_at_all() {
    let zstd = |bytes: &[u8]| zstd::encode_all(bytes, 1).unwrap();
    let bzip2 = |bytes: &[u8]| {
        let mut encoder = bzip2::write::BzEncoder::new(Vec::new(), Default::default());
        encoder.write_all(bytes).unwrap();
        encoder.finish().unwrap()
    };
    let file = tempfile::NamedTempFile::new().unwrap();
    let context = start(&["spark.files.maxPartitionBytes=20"]);
    let read = |bytes: &[u8]| {
        fs::write(&file, bytes).unwrap();
        context.run(lines, file.path().into())
    };
    for compress in [gzip, zstd, bzip2] {
        let joined = [
            compress(b""),
            compress(b"tea\nca"),
            compress("fé\n".as_bytes()),
        ]
        .concat();
        assert_eq!(read(&joined).unwrap(), ["tea", "café"]);
        assert_eq!(
            read(&compress(b"\xfe\xff\0a\0\n\0\xe9")).unwrap(),
            ["a", "é"]
        );
        assert_fails(read(&joined[..joined.len() - 3]), &["cannot read"]);
    }
}

#[test]
fn an_encoding_is_named_unless_the_file_has_a_mark() {
    fn decode(plan: &Plan, input: Input) -> Result<Action<Vec<String>>> {
        Ok(plan.text_file(input)?.collect())
    }
    let file = tempfile::NamedTempFile::new().unwrap();
    let context = builder("local", &["spark.files.maxPartitionBytes=2"]);
    let context = context.plan(decode).start().unwrap();
    let read = |bytes: &[u8], name| {
        fs::write(&file, bytes).unwrap();
        context.run(decode, Input::new(&file).encoding(name))
    };
    assert_eq!(
        read(b"\x92\x83\n\x90\x85", "Shift_JIS").unwrap(),
        ["茶", "水"]
    );
    assert_eq!(read(b"t\0\xe9\0", "utf-16le").unwrap(), ["té"]);
    assert_eq!(read("\u{feff}té".as_bytes(), "latin1").unwrap(), ["té"]);
    assert_eq!(read(b"\xfd\xff", "utf-16le").unwrap(), ["\u{fffd}"]);
    let long = b"\x92\x83\n".repeat(30_000);
    assert_eq!(read(&long, "Shift_JIS").unwrap(), ["茶"; 30_000]);
    let malformed: [(&[u8], _, _); 4] = [
        (
            b"tea\n\x92\n\x90\x85",
            "Shift_JIS",
            "line 2: it is not Shift_JIS text",
        ),
        (
            &[&long[..], b"\x92"].concat(),
            "Shift_JIS",
            "line 30001: it is not Shift_JIS",
        ),
        (
            b"t\0\n\0\0\xd8t\0",
            "utf-16le",
            "line 2: it is not UTF-16LE text",
        ),
        (
            b"\xfe\xff\0t\0",
            "latin1",
            "line 1: it is not UTF-16BE text",
        ),
    ];
    for (bytes, name, problem) in malformed {
        assert_fails(read(bytes, name), &[problem]);
    }
    assert_fails(read(b"tea", "klingon"), &["\"klingon\" is not an encoding"]);
}

const OLD: &str = "old\n";
const NEW: &str = "new\n";
const LINES: usize = 50_000;

/// Ways in which a file of `LINES` old lines can change.
const CHANGES: [fn(&Path); 6] = [
    |path| {
        fs::rename(path.with_extension("new"), path).unwrap();
    },
    |path| fs::write(path, NEW.repeat(LINES)).unwrap(),
    |path| fs::write(path, NEW.repeat(2 * LINES)).unwrap(),
    |path| fs::write(path, OLD).unwrap(),
    |path| {
        let mut file = fs::File::options().append(true).open(path).unwrap();
        file.write_all(NEW.as_bytes()).unwrap();
    },
    // As `cp -p` does it, with the same length and time. The file system's clock must have moved on.
    #[cfg(unix)]
    |path| {
        use std::os::unix::fs::MetadataExt;
        let changed = || {
            path.metadata()
                .map(|file| (file.ctime(), file.ctime_nsec()))
                .unwrap()
        };
        let before = changed();
        wait_until(|| {
            write_long_ago(path, &NEW.repeat(LINES));
            changed() != before
        });
    },
    #[cfg(not(unix))]
    |path| fs::write(path, NEW).unwrap(),
];

fn write_long_ago(path: &Path, text: &str) {
    let mut file = fs::File::create(path).unwrap();
    file.write_all(text.as_bytes()).unwrap();
    file.set_modified(SystemTime::UNIX_EPOCH).unwrap();
}

/// The first task changes the file once it has read a line.
pub fn changing_its_input(plan: &Plan, (path, change): (PathBuf, usize)) -> Result<Action<u64>> {
    let lines = plan.text_file(&path)?.with((path, change));
    let watched = lines.map_partitions(|mut lines, how| {
        let first = lines.next();
        if (lines.index(), lines.attempt()) == (0, 0) {
            CHANGES[how.1](&how.0);
        }
        first.into_iter().chain(lines)
    });
    Ok(watched.count())
}

/// The context must run one task at a time.
pub fn assert_changes_are_noticed(context: &Context) {
    for change in 0..CHANGES.len() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("menu");
        write_long_ago(&path, &OLD.repeat(LINES));
        write_long_ago(&path.with_extension("new"), &NEW.repeat(LINES));
        let counted = context.run(changing_its_input, (path, change));
        assert_fails(counted, &["menu", "has changed since the plan listed it"]);
    }
}

#[test]
fn an_input_that_changes_under_a_job_fails_it() {
    // The change comes between two tasks, or between two reads of one.
    for split in ["20k", "1m"] {
        let split = format!("spark.files.maxPartitionBytes={split}");
        let context = builder("local", &[&split]).plan(changing_its_input);
        assert_changes_are_noticed(&context.start().unwrap());
    }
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

#[cfg(target_os = "linux")]
#[test]
#[ignore = "needs root, to mount a file system"]
fn committed_output_stays_when_its_temporary_directory_cannot_be_removed() {
    use std::process::Command;

    use crate::cluster::rig::{is_rerun, rerun};

    /// A mount point is busy, as is a file on NFS that a killed attempt has open.
    fn save_with_a_busy_file(plan: &Plan, output: PathBuf) -> Result<Action<()>> {
        let busy = output.join("_temporary/busy");
        let numbers = plan.parallelize([7], 1).map(move |n| {
            let mount = ["--mkdir", "-t", "tmpfs", "none"];
            assert!(
                Command::new("mount")
                    .args(mount)
                    .arg(&busy)
                    .status()
                    .unwrap()
                    .success()
            );
            n
        });
        Ok(numbers.save_as_text_file(output))
    }
    if !is_rerun() {
        return assert!(rerun(&["unshare", "--mount"]).status().unwrap().success());
    }
    let directory = tempfile::tempdir().unwrap();
    let output = directory.path().join("out");
    let context = builder("local", &[])
        .plan(save_with_a_busy_file)
        .plan(lines);
    let context = context.start().unwrap();
    context.run(save_with_a_busy_file, output.clone()).unwrap();
    assert_eq!(names_in(&output), ["_SUCCESS", "_temporary", "part-00000"]);
    assert_eq!(context.run(lines, output.clone()).unwrap(), ["7"]);
    Command::new("umount")
        .arg(output.join("_temporary/busy"))
        .status()
        .unwrap();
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
        &["line 4: it is longer than 128 MiB"],
    );
}
