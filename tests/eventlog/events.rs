//! Events and their JSON.

use flintbus::events::*;
use proptest::prelude::*;
use serde_json::Value;

use crate::support::*;

fn parse(line: &str) -> SparkEvent {
    SparkEvent::from_json(line).unwrap()
}

#[test]
fn every_event_of_the_sample_is_written_back_as_spark_wrote_it() {
    for line in SAMPLE.iter() {
        let event = parse(line);
        let written = serde_json::to_string(&event).unwrap();
        assert!(written.starts_with(&format!(r#"{{"Event":"{}""#, event.name())));
        assert_eq!(
            serde_json::from_str::<Value>(&written).unwrap(),
            serde_json::from_str::<Value>(line).unwrap()
        );
    }
}

#[test]
fn spaces_and_the_order_of_keys_change_nothing() {
    for line in SAMPLE.iter() {
        let sorted: Value = serde_json::from_str(line).unwrap();
        for respelled in [sorted.to_string(), format!("{sorted:#}")] {
            assert_eq!(serde_json::to_value(parse(&respelled)).unwrap(), sorted);
        }
    }
}

#[test]
fn fields_that_old_versions_lack_get_sparks_values() {
    let SparkEvent::TaskEnd(end) = parse(
        r#"{"Event":"SparkListenerTaskEnd","Stage ID":1,"Task End Reason":{"Reason":"FetchFailed","Shuffle ID":0,"Map ID":2,"Reduce ID":3},"Task Info":{"Task ID":4,"Index":0,"Launch Time":5,"Host":null},"Task Metrics":null}"#,
    ) else {
        panic!("not a task's end");
    };
    assert_eq!(
        (
            end.task_info.attempt,
            end.task_info.partition_id,
            &*end.task_info.host
        ),
        (1, -1, "")
    );
    assert_eq!(end.task_metrics, None);
    let TaskEndReason::FetchFailed(fetch) = end.reason else {
        panic!("not a fetch failure")
    };
    assert_eq!(
        (fetch.map_index, &*fetch.message),
        (i32::MIN.into(), "Unknown reason")
    );
}

#[test]
fn a_missing_or_mistyped_field_is_an_error() {
    let error = |line| SparkEvent::from_json(line).unwrap_err().to_string();
    assert!(error(r#"{"Event":"SparkListenerJobEnd"}"#).contains("`Job ID`"));
    assert!(
        error(r#"{"Event":"SparkListenerUnpersistRDD","RDD ID":"1"}"#).contains("expected i64")
    );
    assert!(error(r#"{"Job ID":1}"#).contains("`Event`"));
    assert!(
        error(r#"["SparkListenerUnpersistRDD"]"#).contains("expected a SparkListenerEvent object")
    );
    let as_array =
        r#"{"Event":"SparkListenerBlockManagerRemoved","Block Manager ID":["1","host",7]}"#;
    assert!(error(as_array).contains("expected a BlockManagerId object"));
}

#[test]
fn a_task_s_accumulators_can_be_parsed_and_built() {
    let update = Accumulable {
        id: 7,
        name: Some("rows".into()),
        update: Some("3".into()),
        ..Default::default()
    };
    let mut end = task(0, 0, 1);
    end.task_info.accumulables = [update.clone()].into_iter().collect();
    let SparkEvent::TaskEnd(read) = parse(&json(&[end.into()])[0]) else {
        panic!("not a task's end")
    };
    assert_eq!(read.task_info.accumulables.parse().unwrap(), [update]);
}

proptest! {
    #![proptest_config(seeded(4000))]

    /// A leading space takes a line off the shortcut for Spark's own layout.
    #[test]
    fn the_shortcut_accepts_and_refuses_what_serde_json_does(
        line: prop::sample::Index,
        place: prop::sample::Index,
        removed in 0..3_usize,
        inserted in prop::sample::select(vec![
            "", "0", "-", ".5", "e2", "99999999999999999999", "\"", "\\", "\\\"", "\\u00e9", "é", "\t", " ", ",",
            ":", "{", "}", "[", "]", "null", "true", "\"x\":{\"y\":[]},", "\"Index\":9,", "\"Killed\":null,",
        ]),
    ) {
        let short = Vec::from_iter(SAMPLE.iter().filter(|line| line.len() < 6000 && line.is_ascii()));
        let mut line = line.get(&short).to_string();
        let start = 10 + place.index(line.len() - 12);
        line.replace_range(start..start + removed, inserted);
        prop_assert_eq!(SparkEvent::from_json(&line).ok(), SparkEvent::from_json(&format!(" {line}")).ok());
    }
}
