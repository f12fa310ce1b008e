//! Damage is reported, and costs only what it touches.

use std::fs;
use std::io::Cursor;

use flintbus::eventlog::{Codec, DamageKind, LogReader, ReadOptions};
use proptest::prelude::*;

use crate::support::*;

#[test]
fn bad_lines_are_named_by_number_also_far_into_a_file() {
    let lines = numbered_lines(12_000);
    let mut bytes = Vec::from_iter(lines.iter().map(|line| line.clone().into_bytes()));
    let bad: [(usize, &[u8]); 5] = [
        (1, b"not json"),
        (40, b"{}"),
        (41, b"{\"Event\":\"SparkListenerJobEnd\"}"),
        (7000, b"\xff"),
        (11_999, b"{\"Ev"),
    ];
    for (number, line) in bad {
        bytes.insert(number - 1, line.into());
    }
    let contents = read_bytes(bytes.join(&b'\n'));
    assert_eq!(contents.lines(), lines);
    assert_eq!(
        Vec::from_iter(
            contents
                .damage
                .iter()
                .map(|damage| damage.line.unwrap() as usize)
        ),
        bad.map(|bad| bad.0)
    );
    assert_eq!(
        contents.damage[2].to_string(),
        "log, line 41: not an event: missing field `Job ID` at column 31"
    );
}

#[test]
fn an_event_before_junk_on_its_line_is_kept() {
    let lines = numbered_lines(2);
    let contents = read_bytes(format!("{}junk\n{}\n", lines[0], lines[1]));
    assert_eq!(contents.lines(), lines);
    assert_eq!(
        Vec::from_iter(contents.damage.iter().map(|damage| damage.line)),
        [Some(1)]
    );
}

#[test]
fn a_cut_log_gives_every_line_of_its_whole_blocks_and_is_damaged_only_if_finished() {
    let directory = tempfile::tempdir().unwrap();
    let lines = numbered_lines(60);
    for codec in Codec::ALL {
        let (bytes, flushes) = encode(codec, &lines, 6);
        for cut in (0..200).map(|step| step * bytes.len() / 200) {
            let path = directory
                .path()
                .join(format!("app.{}.inprogress", codec.name()));
            fs::write(&path, &bytes[..cut]).unwrap();
            let running = read(&path).intact();
            let whole_flushes = flushes.iter().filter(|&&length| length <= cut).count();
            assert!(
                running.records.len() >= 6 * whole_flushes,
                "{codec:?} cut at {cut}"
            );
            assert_eq!(running.lines(), lines[..running.records.len()]);

            let finished = read_bytes(&bytes[..cut]);
            assert_eq!(finished.lines(), running.lines());
            let undetectable = match codec {
                Codec::None => text(&lines[..running.records.len()]).len() >= cut,
                Codec::Lz4 => cut == 0,
                _ => cut == 0 || flushes.contains(&cut) || (codec == Codec::Snappy && cut == 16),
            };
            let kinds = Vec::from_iter(finished.damage.into_iter().map(|damage| damage.kind));
            assert_eq!(
                kinds,
                Vec::from_iter((!undetectable).then_some(DamageKind::Cut)),
                "{codec:?} cut at {cut}"
            );
        }
    }
}

#[test]
fn only_the_last_file_of_a_running_log_may_be_cut() {
    let directory = tempfile::tempdir().unwrap();
    for name in ["appstatus_a.inprogress", "events_1_a", "events_2_a"] {
        fs::write(
            directory.path().join(name),
            text(&numbered_lines(2)) + "{\"Event\":\"Spa",
        )
        .unwrap();
    }
    let contents = read(directory.path());
    assert_eq!((contents.records.len(), contents.damage.len()), (4, 1));
    assert!(
        contents.damage[0]
            .to_string()
            .ends_with("events_1_a, line 3: the file is cut off")
    );
}

#[test]
fn a_line_over_the_limit_is_skipped_and_the_numbering_goes_on() {
    let lines = numbered_lines(2);
    for length in [1001, 3 << 20] {
        let log = format!("{}\n{}\n{}\nbad\n", lines[0], "x".repeat(length), lines[1]);
        let options = ReadOptions {
            max_line_bytes: 1000,
            ..ReadOptions::default()
        };
        let contents =
            Contents::of(LogReader::from_stream("log", Cursor::new(log), &options).unwrap());
        assert_eq!(contents.lines(), lines);
        assert_eq!(
            contents.damage[0].kind,
            DamageKind::LineTooLong { limit: 1000 }
        );
        assert_eq!(
            Vec::from_iter(contents.damage.iter().map(|damage| damage.line)),
            [Some(2), Some(4)]
        );
    }
}

#[test]
fn absurd_sizes_and_depths_are_refused_by_name() {
    let deep = format!(
        r#"{{"Event":"SparkListenerStageCompleted","Stage Info":{{"Accumulables":[{{"ID":1,"Value":{}}}]}}}}"#,
        "[".repeat(200) + &"]".repeat(200)
    );
    let cases: [(&[u8], &str); 4] = [
        (
            b"LZ4Block\x25\x01\0\0\0\xff\xff\xff\xff\0\0\0\0x",
            "the limit is 33554432",
        ),
        (
            b"\x82SNAPPY\0\0\0\0\x01\0\0\0\x01\0\0\0\x05\xff\xff\xff\xff\x0f",
            "the limit is 33554432",
        ),
        (b"\x28\xb5\x2f\xfd\x00\xa8\x09\0\0x", "too much memory"),
        (&[deep.as_bytes(), b"\n"].concat(), "recursion limit"),
    ];
    for (bytes, cause) in cases {
        let damage = read_bytes(bytes).damage;
        assert!(damage[0].to_string().contains(cause), "{damage:?}");
    }
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn harm_to_one_block_costs_only_its_neighbourhood(
        codec in prop::sample::select(&Codec::ALL[1..]),
        place: prop::sample::Index,
        change in 1..=255_u8,
        removed in 0..4_usize,
    ) {
        let lines = numbered_lines(50);
        let (mut bytes, flushes) = encode(codec, &lines, 10);
        let at = flushes[1] + place.index(flushes[2] - flushes[1] - 3);
        bytes[at] ^= change;
        bytes.drain(at..at + removed);
        let contents = read_bytes(bytes);
        let found = contents.lines();
        prop_assert_eq!(&found[..20], &lines[..20]);
        prop_assert_eq!(&found[found.len() - 10..], &lines[40..]);
        let has_checksum = matches!(codec, Codec::Lz4 | Codec::Zstd);
        prop_assert!(!has_checksum || found == lines || !contents.damage.is_empty());
    }
}
