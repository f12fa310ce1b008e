use std::collections::BTreeMap;

use serde_json::value::RawValue;

use crate::*;

#[test]
#[ignore = "needs nats-server"]
fn a_lone_event_arrives_without_a_flush() {
    let server = Server::start("");
    let watcher = Watcher::<String>::new(&link(&server), None);
    let bus = publishing(&link(&server), Overflow::Block);
    bus.post("two\nlines").unwrap();
    assert_eq!(watcher.first(1), ["two\nlines"]);
}

#[test]
#[ignore = "needs nats-server"]
fn publishers_that_share_a_subject_each_keep_their_order() {
    let server = Server::start("");
    std::thread::scope(|scope| {
        for first in [0, 50_000, 100_000] {
            let link = link(&server);
            scope.spawn(move || publish(&link, first..first + 50_000));
        }
    });
    let mut seen = Watcher::<u64>::new(&link(&server), None).first(150_000);
    seen.sort_by_key(|event| event / 50_000);
    assert!(seen.into_iter().eq(0..150_000));
}

#[test]
#[ignore = "needs nats-server"]
fn a_source_reads_the_subjects_it_names() {
    let server = Server::start("");
    create_stream(&server, stream::Config::default());
    let on = |subject| link(&server).subject(subject);
    for (subject, event) in [("flintbus.a", 0), ("flintbus.b", 1), ("flintbus.a", 2)] {
        publish(&on(subject), event..event + 1);
    }
    assert_eq!(
        Watcher::<u64>::new(&on("flintbus.a"), None).first(2),
        [0, 2]
    );
    assert_eq!(
        Watcher::<u64>::new(&on("flintbus.*"), None).first(3),
        [0, 1, 2]
    );
}

#[test]
#[ignore = "needs nats-server"]
fn an_event_above_the_servers_or_the_streams_limit_is_reported_on_both_sides() {
    for (config, max_message_size) in [("max_payload: 4096", -1), ("", 4096)] {
        let server = Server::start(config);
        create_stream(
            &server,
            stream::Config {
                max_message_size,
                ..Default::default()
            },
        );
        let bus = publishing(&link(&server), Overflow::Block);
        let [small, fitting, large] = [1900, 3500, 5000].map(|bytes| "x".repeat(bytes));
        bus.post_batch([&small, &fitting, &small, &large, &small].map(String::clone))
            .unwrap();
        let error = bus.flush(PATIENCE).unwrap_err().to_string();
        assert!(
            error.contains("published: 1; the first: an event of 5002 bytes is too large"),
            "{error}"
        );

        let watcher = Watcher::<String>::new(&link(&server), None);
        assert_eq!(watcher.first(4), [&*small, &*fitting, &*small, &*small]);
        assert_eq!(watcher.source.stats().missed, 1);
    }
}

#[test]
#[ignore = "needs nats-server"]
fn an_event_that_json_cannot_hold_spoils_no_other() {
    let server = Server::start("");
    let bus = publishing(&link(&server), Overflow::Block);
    let raw = || RawValue::from_string("[1,\n2]".into()).unwrap();
    let with_a_tuple_as_key = BTreeMap::from([((0, 0), 0)]);
    bus.post_batch([(raw(), with_a_tuple_as_key), (raw(), BTreeMap::new())])
        .unwrap();
    assert!(
        bus.flush(PATIENCE)
            .unwrap_err()
            .to_string()
            .contains("cannot be serialized")
    );

    let watcher = Watcher::<serde_json::Value>::new(&link(&server), None);
    assert_eq!(watcher.first(1), [serde_json::json!([[1, 2], {}])]);
    assert_eq!(
        (
            watcher.source.stats().missed,
            watcher.source.stats().undecodable
        ),
        (1, 0)
    );
}

#[test]
#[ignore = "needs nats-server"]
fn other_programs_messages_are_read_or_counted() {
    let server = Server::start("");
    let watcher = Watcher::<u64>::new(&link(&server), None);
    administer(&server, async |context| {
        for payload in [&b"1"[..], b"\xff", b"2\r\nnot a number\n3\n"] {
            context
                .publish("flintbus.events", payload.into())
                .await
                .unwrap()
                .await
                .unwrap();
        }
    });
    assert_eq!(watcher.first(3), [1, 2, 3]);
    assert_eq!(watcher.source.stats().undecodable, 2);
}

#[tokio::test]
#[ignore = "needs nats-server"]
async fn it_works_from_inside_an_async_runtime() {
    let server = Server::start("");
    publish(&link(&server), 0..2);
    assert_eq!(
        Watcher::<u64>::new(&link(&server), Some("task")).first(2),
        [0, 1]
    );
}
