//! The forms in which logs come.

use std::cell::OnceCell;
use std::fs;
use std::path::Path;
use std::sync::Arc;

use flintbus::eventlog::{
    Codec, DamageKind, EventLog, FindError, LogReader, ReadOptions, WriteOptions,
};
use flintbus::events::{AppStatus, SparkEvent};

use crate::support::*;

fn put(directory: &Path, files: &[(&str, &[String])]) {
    for (name, lines) in files {
        fs::write(directory.join(name), text(lines)).unwrap();
    }
}

#[test]
fn the_sample_gives_every_line_in_order_on_any_number_of_threads() {
    assert_eq!(read(&sample_path()).intact().lines(), *SAMPLE);
    let directory = tempfile::tempdir().unwrap();
    let lines = [&SAMPLE[..]; 8].concat();
    put(directory.path(), &[("log", &lines)]);
    for threads in [1, 7] {
        let options = ReadOptions {
            threads: threads.try_into().unwrap(),
            ..ReadOptions::default()
        };
        assert_eq!(
            Contents::of(only_log(directory.path()).read(&options).unwrap())
                .intact()
                .lines(),
            lines
        );
    }
}

#[test]
fn the_codec_is_told_by_content_whatever_the_name() {
    let directory = tempfile::tempdir().unwrap();
    let lines = &SAMPLE[10..60];
    let encoded = Codec::ALL.map(|codec| (codec.name(), encode(codec, lines, 7).0));
    for (suffix, bytes) in encoded
        .into_iter()
        .chain([("gz", gzip(text(lines).as_bytes()))])
    {
        for name in [&format!("x.{suffix}"), "x.log", "x.lzf"] {
            let path = directory.path().join(name);
            fs::write(&path, &bytes).unwrap();
            assert_eq!(read(&path).intact().lines(), lines, "{suffix} as {name}");
        }
        let joined = read_bytes([&bytes[..], &bytes].concat()).intact();
        assert_eq!(
            joined.lines(),
            [lines, lines].concat(),
            "two {suffix} streams"
        );
    }
}

#[test]
fn line_endings_marks_and_blank_lines_change_nothing() {
    let plain = text(&SAMPLE);
    let utf16 = Vec::from_iter(
        format!("\u{feff}{plain}")
            .encode_utf16()
            .flat_map(u16::to_le_bytes),
    );
    let texts = [
        format!("\u{feff}{}", plain.replace('\n', "\r\n")),
        format!("\n{}  ", plain.replace('\n', " \n\t\n\u{feff}")),
        plain.replace('\n', "\r"),
        plain.trim_end().into(),
    ];
    for bytes in texts.map(String::into_bytes).into_iter().chain([utf16]) {
        assert_eq!(read_bytes(bytes).intact().lines(), *SAMPLE);
    }
}

#[test]
fn half_a_surrogate_pair_does_not_cost_the_event() {
    let line = r#"{"Event":"SparkListenerApplicationStart","App Name":"\uD83D\uDD25 \\uD83D \uD83D...","Timestamp":1}"#;
    let contents = read_bytes(line).intact();
    let SparkEvent::ApplicationStart(start) = contents.records[0].event() else {
        panic!("{contents:?}")
    };
    assert_eq!(start.app_name, "🔥 \\uD83D \u{fffd}...");
}

#[test]
fn a_plan_of_64_mebibytes_and_any_depth_is_read_whole() {
    let depth = 100_000;
    let (long, deep) = (
        "x".repeat(64 << 20),
        format!("{}{}", "[".repeat(depth), "]".repeat(depth)),
    );
    let line = format!(r#"{{"Event":"SQLExecutionStart","plan":"{long}","tree":{deep}}}"#);
    let contents = read_bytes(format!("{line}\n{}", text(&numbered_lines(1)))).intact();
    assert!(
        matches!(contents.records[0].event(), SparkEvent::Unknown(event) if event.json() == line)
    );
    assert_eq!(contents.records.len(), 2);
}

#[test]
fn unknown_events_and_fields_reach_listeners_and_survive_a_copy() {
    let mut lines = json(&application(
        "app",
        Vec::from_iter((0..46).map(|id| task(0, id, 1))),
    ));
    lines.insert(
        1,
        r#"{"Event":"com.example.Vendor","nested":{"a":[1.50,null]}}"#.into(),
    );
    lines[6] = lines[6]
        .replace(r#""Index""#, r#""Vendor Field":{"b":1},"Index""#)
        .replace(
            r#"{"Reason":"Success"}"#,
            r#"{"Reason":"FetchFailed","Shuffle ID":0,"Map ID":1,"Reduce ID":2}"#,
        );
    let contents = read_bytes(text(&lines)).intact();
    assert_eq!(contents.records.len(), 100);
    assert_eq!(contents.records[1].event().name(), "com.example.Vendor");
    assert!(contents.records[6].json().contains("Vendor Field"));
    let mut status = AppStatus::default();
    contents
        .records
        .iter()
        .for_each(|record| status.apply(record.event()));
    assert_eq!(status.jobs().next().unwrap().tasks.failed, 1);

    let directory = tempfile::tempdir().unwrap();
    let copy = write(
        directory.path(),
        "app",
        WriteOptions::default(),
        &contents.records,
    );
    assert_eq!(read(&copy).intact().lines(), lines);
}

#[test]
fn rolled_files_are_read_by_number_from_the_last_compaction() {
    let directory = tempfile::tempdir().unwrap();
    let lines = [numbered_lines(4), json(&[app_end(1)])].concat();
    put(
        directory.path(),
        &[
            ("appstatus_a", &[]),
            (".appstatus_a.crc", &lines),
            ("events_3_a.compact", &lines),
            ("events_8_a", &lines),
            ("events_8_a.compact", &lines[..2]),
            ("events_9_a", &lines[2..3]),
            ("events_9_a.compact.inprogress", &lines),
            ("events_10_a", &lines[3..]),
        ],
    );
    assert_eq!(read(directory.path()).intact().lines(), lines);
}

#[test]
fn missing_parts_of_a_rolling_log_are_named_and_the_rest_is_read() {
    let directory = tempfile::tempdir().unwrap();
    let lines = numbered_lines(2);
    put(
        directory.path(),
        &[
            ("appstatus_a", &[]),
            ("events_2_a", &lines[..1]),
            ("events_5_a", &lines[1..]),
        ],
    );
    let contents = read(directory.path());
    assert_eq!(contents.lines(), lines);
    assert_eq!(
        Vec::from_iter(contents.damage.into_iter().map(|damage| damage.kind)),
        [
            DamageKind::MissingParts { first: 1, last: 1 },
            DamageKind::MissingParts { first: 3, last: 4 },
            DamageKind::MissingEnd { last: 5 },
        ]
    );
}

#[test]
fn a_directory_or_archive_holds_logs_of_every_layout() {
    let directory = tempfile::tempdir().unwrap();
    assert!(matches!(
        EventLog::find(directory.path()),
        Err(FindError::NoLog(_))
    ));
    assert!(matches!(
        EventLog::find(directory.path().join("absent")),
        Err(FindError::Io { .. })
    ));

    let lines = json(&application("app", Vec::new()));
    let (first, second, whole) = (
        text(&lines[..3]),
        text(&lines[3..]),
        encode(Codec::Lz4, &lines, 2).0,
    );
    let files: [(&str, &[u8]); 6] = [
        ("a.lz4.inprogress", &whole),
        ("cluster/eventlog", second.as_bytes()),
        (
            "cluster/eventlog-2027-01-02--09-00.gz",
            &gzip(first.as_bytes()),
        ),
        ("eventlog_v2_b/appstatus_b", &[]),
        ("eventlog_v2_b/events_1_b", first.as_bytes()),
        ("eventlog_v2_b/events_2_b", second.as_bytes()),
    ];
    let (unpacked, packed) = (
        directory.path().join("logs"),
        directory.path().join("download"),
    );
    for (name, bytes) in files {
        fs::create_dir_all(unpacked.join(name).parent().unwrap()).unwrap();
        fs::write(unpacked.join(name), bytes).unwrap();
    }
    fs::write(&packed, zip_of(&files)).unwrap();
    for path in [unpacked, packed] {
        let logs = EventLog::find(path).unwrap();
        assert_eq!(
            Vec::from_iter(logs.iter().map(EventLog::name)),
            ["a.lz4.inprogress", "cluster", "eventlog_v2_b"]
        );
        assert_eq!(
            Vec::from_iter(logs.iter().map(EventLog::is_in_progress)),
            [true, false, false]
        );
        for log in logs {
            assert_eq!(
                Contents::of(log.read(&ReadOptions::default()).unwrap())
                    .intact()
                    .lines(),
                lines
            );
        }
    }
}

#[test]
fn a_changed_byte_in_an_archive_fails_its_checksum() {
    let mut archive = zip_of(&[("log", text(&numbered_lines(3)).as_bytes())]);
    let digit = memchr::memmem::find(&archive, b"1800").unwrap();
    archive[digit] = b'2';
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("logs.zip");
    fs::write(&path, archive).unwrap();
    let contents = read(&path);
    assert_eq!(contents.records.len(), 3);
    assert!(
        contents.damage[0].to_string().contains("checksum"),
        "{:?}",
        contents.damage
    );
}

#[test]
fn a_stray_part_of_a_rolling_log_hides_no_other_log() {
    let directory = tempfile::tempdir().unwrap();
    put(directory.path(), &[("app-1", &[]), ("events_1_app-2", &[])]);
    assert_eq!(EventLog::find(directory.path()).unwrap().len(), 2);
}

#[test]
fn the_reader_s_threads_are_gone_when_it_ends() {
    struct Input(Arc<()>);

    impl std::io::Read for Input {
        fn read(&mut self, _: &mut [u8]) -> std::io::Result<usize> {
            thread_local!(static HELD: OnceCell<Arc<()>> = const { OnceCell::new() });
            HELD.with(|held| _ = held.set(self.0.clone()));
            Ok(0)
        }
    }

    for _ in 0..50 {
        let token = Arc::new(());
        let mut reader =
            LogReader::from_stream("log", Input(token.clone()), &ReadOptions::default()).unwrap();
        assert!(reader.next().is_none());
        assert_eq!(Arc::strong_count(&token), 1);
    }
}
