//! Following a running application.

use flintbus::Listener;
use flintbus::eventlog::{Codec, LogWriter, ReadOptions, WriteOptions};
use flintbus::events::SparkEvent;

use crate::support::*;

fn following() -> ReadOptions {
    ReadOptions {
        follow: true,
        ..ReadOptions::default()
    }
}

#[test]
fn each_event_arrives_before_the_next_is_written_across_rolls_and_the_rename() {
    let layouts = Codec::ALL
        .into_iter()
        .flat_map(|codec| [(codec, None), (codec, Some(250))]);
    std::thread::scope(|scope| {
        for (codec, roll_bytes) in layouts {
            scope.spawn(move || {
                let directory = tempfile::tempdir().unwrap();
                let options = WriteOptions {
                    codec,
                    roll_bytes,
                    ..WriteOptions::default()
                };
                let mut writer = LogWriter::create(directory.path(), "app", options).unwrap();
                let log = only_log(directory.path());
                let mut events = log
                    .read(&following())
                    .unwrap()
                    .map(|line| SparkEvent::from(line.unwrap()));
                for event in (0..6).map(job_end) {
                    writer.on_event(&event);
                    Listener::<SparkEvent>::on_idle(&mut writer);
                    assert_eq!(
                        events.find(|event| !matches!(event, SparkEvent::LogStart(_))),
                        Some(event)
                    );
                }
                writer.on_event(&app_end(1));
                Listener::<SparkEvent>::on_stop(&mut writer);
                assert_eq!(Vec::from_iter(events), [app_end(1)]);
                assert!(log.is_in_progress() && !log.refreshed().is_in_progress());
            });
        }
    });
}

#[test]
fn a_half_written_line_is_waited_for_and_following_can_be_stopped() {
    use std::io::Write;

    let directory = tempfile::tempdir().unwrap();
    let lines = numbered_lines(3);
    let mut file = std::fs::File::create(directory.path().join("app.inprogress")).unwrap();
    write!(file, "{}\n{}", lines[0], &lines[1][..20]).unwrap();
    let mut reader = only_log(directory.path()).read(&following()).unwrap();
    assert_eq!(reader.next().unwrap().unwrap().json(), lines[0]);
    write!(file, "{}\n{}", &lines[1][20..], &lines[2][..20]).unwrap();
    assert_eq!(reader.next().unwrap().unwrap().json(), lines[1]);
    reader.handle().stop_following();
    assert!(reader.next().is_none());
}
