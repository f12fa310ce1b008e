//! The findings, and the page.

use std::fs;
use std::path::Path;
use std::process::Command;

use flintbus::events::*;

use crate::command::{Run, replay, replay_text};
use crate::support::*;

const MARKUP: &str =
    "\"'></td></script><img src=x onerror=\"document.body.remove()\">\x1b]0;title\x07\u{9b}2J";

/// The summary and the page.
fn report(events: &[SparkEvent]) -> (Run, String) {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("page.html");
    let run = replay_text(&text(&json(events)), &["--html", path.to_str().unwrap()]);
    assert_eq!(run.status, 0, "{}", run.err);
    (run, fs::read_to_string(path).unwrap())
}

fn failing(task_id: i64, description: &str) -> TaskEnd {
    let error = ExceptionFailure {
        class_name: "Boom".into(),
        description: description.into(),
        ..Default::default()
    };
    TaskEnd {
        reason: TaskEndReason::ExceptionFailure(error),
        ..task(0, task_id, 500)
    }
}

/// An application whose every text is markup.
fn hostile() -> Vec<SparkEvent> {
    let settings = [
        ("spark.plain", MARKUP),
        ("spark.db.password", "hunter2"),
        ("spark.redaction.regex", "pin"),
        ("spark.pin", "hunter2"),
    ];
    let mut events = application("test", vec![task(0, 0, 1), failing(1, "test")]);
    events.push(
        EnvironmentUpdate {
            spark_properties: settings.into_iter().collect(),
            ..Default::default()
        }
        .into(),
    );
    events.push(
        ExecutorRemoved {
            timestamp: START + 15_000,
            executor_id: "1".into(),
            reason: "test".into(),
        }
        .into(),
    );
    let markup = serde_json::to_string(MARKUP).unwrap();
    let replace = |line: String| {
        ["\"test\"", "\"stage 0\"", "\"1\"", "\"host-1\""]
            .iter()
            .fold(line, |line, text| line.replace(text, &markup))
    };
    json(&events)
        .into_iter()
        .map(|line| SparkEvent::from_json(&replace(line)).unwrap())
        .collect()
}

#[test]
fn the_terminal_and_the_page_give_each_finding_with_its_figures() {
    let mut slow = task(0, 3, 12_000);
    let metrics = slow.task_metrics.as_mut().unwrap();
    (
        metrics.jvm_gc_time,
        metrics.memory_bytes_spilled,
        metrics.disk_bytes_spilled,
    ) = (4000, 3 << 30, 1 << 30);
    metrics.input.bytes_read = 5 << 20;
    let quick = (0..3).map(|id| task(0, id, 1000));
    let failed = [failing(4, "no block 17"), failing(5, "no block 23")];
    let mut events = application("app", quick.chain([slow]).chain(failed).collect());
    events.insert(1, executor_added("2", 4));

    let (run, page) = report(&events);
    for finding in [
        "Stage 0: its slowest task took 12.0s, 12.0x the median of 1.0s over 4 tasks; it read 5.00 MiB against a median of 0 B.",
        "Stage 0: spilled 3.00 GiB from memory, which took 1.00 GiB on disk.",
        "Stage 0: garbage collection took 4.0s, 25% of",
        "Stage 0: 2 task attempts failed, which cost 1.0s of task time.",
        "Executor 2: idle for 100% of its 20.0s with 4 task slots; it ran 0 tasks.",
    ] {
        run.says(finding);
        assert!(page.contains(finding), "{finding}");
    }
    run.says("0 2 4 1 Boom: no block 17");
    assert!(!run.out.contains("Executor 1:"));
}

#[test]
fn a_healthy_application_has_no_findings() {
    report(&application(
        "app",
        Vec::from_iter((0..10).map(|id| task(0, id, 1900 + id))),
    ))
    .0
    .says("Findings None");
}

#[test]
fn a_log_s_text_stays_text_and_its_secrets_stay_hidden() {
    let (run, page) = report(&hostile());
    assert!(run.out.contains(r"\u{1b}]0;title"));
    assert!(!(run.out.clone() + &run.err).contains(|c: char| c.is_control() && c != '\n'));
    assert!(!page.contains("<img") && page.matches("</script>").count() == 1);
    assert!(page.contains("spark.db.password") && !page.contains("hunter2"));
    assert!(!page.contains("http://") && !page.contains("https://"));
}

#[test]
fn json_answers_escape_every_control_character() {
    let log = text(&SAMPLE).replace(r#""App Name":""#, "\"App Name\":\"\u{9b}2J\u{7f}");
    let answer = crate::command::replay_text(&log, &["--json", "application"]).out;
    assert!(answer.contains(r#""name": "\u009b2J\u007f"#), "{answer}");
}

#[test]
fn the_page_never_replaces_the_log() {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(file.path(), text(&SAMPLE)).unwrap();
    assert_eq!(
        replay(file.path(), &["--html", file.path().to_str().unwrap()]).status,
        1
    );
    assert_eq!(fs::read_to_string(file.path()).unwrap(), text(&SAMPLE));
}

/// What `probe`, the body of a function, returns once the page's own script has run in Chromium.
fn in_browser(page: &str, dark: bool, probe: &str) -> String {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("page.html");
    fs::write(
        &path,
        format!(
            "{page}<script>document.body.textContent = 'probe: ' + (() => {{ {probe} }})()</script>"
        ),
    )
    .unwrap();
    let is_root = Run::of(Command::new("id").arg("-u")).out.trim() == "0";
    let run = Run::of(
        Command::new("chromium")
            .args([
                "--headless",
                "--disable-gpu",
                "--disable-quic",
                "--no-first-run",
                "--disable-sync",
            ])
            .args([
                "--disable-background-networking",
                "--disable-component-update",
                "--window-size=1300,900",
            ])
            .arg(format!(
                "--user-data-dir={}",
                directory.path().join("profile").display()
            ))
            .arg(format!(
                "--blink-settings=preferredColorScheme={}",
                u8::from(!dark)
            ))
            .args(is_root.then_some("--no-sandbox"))
            .args([Path::new("--dump-dom"), &path]),
    );
    let (_, result) = run
        .out
        .split_once("<body>probe: ")
        .unwrap_or_else(|| panic!("{}", run.err));
    result.split("</body>").next().unwrap().trim().into()
}

#[test]
#[ignore = "needs chromium"]
fn a_browser_draws_zooms_and_sorts_in_light_and_dark() {
    let probe = "
        const pixels = () => new Uint32Array(pen.getImageData(0, 0, canvas.width, canvas.height).data.buffer);
        const painted = (colour) => {
            const [r, g, b] = colour.match(/\\w\\w/g).map((hex) => parseInt(hex, 16));
            return pixels().filter((pixel) => pixel === 0xff000000 + b * 65536 + g * 256 + r).length;
        };
        const before = painted(colours.failed);
        document.querySelector('#stages .failed').closest('tr').click();
        document.querySelector('#stages th').click();
        const first = document.querySelector('#stages td').textContent;
        const tasks = lanes.reduce((sum, lane) => sum + lane.length / 4, 0);
        return [colours.card, tasks, before > 0, painted(colours.failed) > before, reset.hidden, first];";
    let events = Vec::from_iter(
        read(&sample_path())
            .records
            .into_iter()
            .map(SparkEvent::from),
    );
    let (_, page) = report(&events);
    assert_eq!(
        in_browser(&page, false, probe),
        "#ffffff,43,true,true,false,20"
    );
    assert_eq!(
        in_browser(&page, true, probe),
        "#1b1e24,43,true,true,false,20"
    );
}

#[test]
#[ignore = "needs chromium"]
fn a_browser_shows_markup_from_a_log_as_text() {
    let probe = "
        canvas.onpointermove({ offsetX: LEFT + 50, offsetY: bands[1].top + 2 });
        const shown = [document.querySelector('h1'), tip].map((element) => element.textContent.includes('<img src=x'));
        return [document.images.length, ...shown];";
    assert_eq!(
        in_browser(&report(&hostile()).1, false, probe),
        "0,true,true"
    );
}
