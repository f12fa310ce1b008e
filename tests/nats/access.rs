use std::process::Command;

use flintbus::nats::ConnectOptions;

use crate::*;

fn refusal(link: &Link) -> String {
    link.publisher().unwrap_err().to_string()
}

fn round_trip(link: &Link) {
    publish(link, 7..8);
    assert_eq!(Watcher::<u64>::new(link, Some("reader")).first(1), [7]);
}

#[test]
#[ignore = "needs nats-server"]
fn a_password_or_token_comes_from_the_url_or_the_options_and_is_never_shown() {
    let server = Server::start(r#"authorization { user: ann, password: "p@ss" }"#);
    let with = |credentials| {
        Link::new(
            format!("nats://{credentials}@{}", server.address()),
            "events",
        )
    };
    round_trip(&with("ann:p%40ss"));
    round_trip(
        &link(&server).options(ConnectOptions::with_user_and_password(
            "ann".into(),
            "p@ss".into(),
        )),
    );
    let wrong = with("ann:hunter2");
    let shown = format!("{} {wrong:?}", refusal(&wrong));
    assert!(
        shown.contains("authorization violation") && !shown.contains("hunter2"),
        "{shown}"
    );

    let server = Server::start("authorization { token: sesame }");
    round_trip(&Link::new(
        format!("nats://sesame@{}", server.address()),
        "events",
    ));
}

#[test]
#[ignore = "needs nats-server and openssl"]
fn tls_checks_both_sides() {
    let directory = tempfile::tempdir().unwrap();
    let (cert, key) = (
        directory.path().join("cert.pem"),
        directory.path().join("key.pem"),
    );
    let made = Command::new("openssl")
        .args(
            "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
                .split(' '),
        )
        .args([
            "-addext",
            "subjectAltName=IP:127.0.0.1",
            "-addext",
            "basicConstraints=CA:FALSE",
        ])
        .args(["-out", "cert.pem", "-keyout", "key.pem"])
        .current_dir(&directory)
        .output();
    assert!(made.expect("openssl is on PATH").status.success());
    let server = Server::start(&format!(
        "tls {{ cert_file: {cert:?}, key_file: {key:?}, ca_file: {cert:?}, verify: true }}"
    ));

    let link = Link::new(format!("tls://{}", server.address()), "events");
    assert!(refusal(&link).contains("certificate"));
    let trusting = ConnectOptions::new().add_root_certificates(cert.clone());
    assert!(refusal(&link.clone().options(trusting.clone())).starts_with("cannot connect"));
    round_trip(&link.options(trusting.add_client_certificate(cert, key)));
}

#[test]
#[ignore = "needs nats-server"]
fn a_link_that_cannot_work_is_refused_at_once_with_the_cause() {
    let mut server = Server::start("");
    create_stream(&server, stream::Config::default());
    assert!(refusal(&link(&server).subject("other")).contains("not among the subjects"));
    let bus = Bus::<u64>::builder().build().unwrap();
    let misnamed = link(&server).source(bus.handle()).durable("*").spawn();
    assert!(
        misnamed
            .unwrap_err()
            .to_string()
            .contains("letters, digits")
    );
    assert!(refusal(&link(&server).subject("flintbus.*")).contains("wildcard"));
    assert!(
        refusal(&Link::new(server.address(), "a.b")).starts_with(r#"cannot use the stream "a.b""#)
    );
    assert!(refusal(&Link::new("http://", "events")).starts_with("cannot read the NATS URL"));

    administer(&server, async |context| {
        context.delete_stream("events").await.unwrap()
    });
    create_stream(
        &server,
        stream::Config {
            retention: stream::RetentionPolicy::WorkQueue,
            ..Default::default()
        },
    );
    assert!(refusal(&link(&server)).contains("retention policy"));
    server.kill();
    assert!(refusal(&link(&server)).contains(&format!("connect to NATS at {}", server.address())));
}
