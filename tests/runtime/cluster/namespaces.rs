//! Several hosts on one machine: network namespaces on a bridge, all inside one that the test makes.

use std::process::Command;

use super::rig::*;
use crate::examples::{assert_same_output_as_local, program};

const HOSTS: u32 = 10;

/// The settings that put each executor on a host of its own, and a shuffle service beside it.
pub fn settings() -> [String; 3] {
    let host = format!("${{FLINTBUS_HOST:-10.77.0.1$((${{FLINTBUS_ROLE##*-}} % {HOSTS}))}}");
    [
        "spark.master=command".into(),
        "spark.driver.host=10.77.0.1".into(),
        launch_with(&format!(r#"exec ip netns exec "{host}" "$@" >/dev/null"#)),
    ]
}

fn shell(script: &str) {
    assert!(
        Command::new("sh")
            .args(["-ec", script])
            .status()
            .unwrap()
            .success(),
        "{script}"
    );
}

/// Runs `test` among the hosts, in a rerun of the calling test. They end with that process.
pub fn among_hosts(test: impl FnOnce()) {
    if !is_rerun() {
        return assert!(
            rerun(&["unshare", "--net", "--mount", "--uts"])
                .status()
                .unwrap()
                .success()
        );
    }
    shell(&format!(
        "mount -t tmpfs none /run
         ip link set lo up
         ip link add hub type bridge; ip address add 10.77.0.1/24 dev hub; ip link set hub up
         for n in $(seq 0 {}); do
             host=10.77.0.1$n
             ip netns add $host
             ip link add wire$n type veth peer name eth0 netns $host
             ip link set wire$n master hub up
             ip -n $host address add $host/24 dev eth0
             ip -n $host link set eth0 up; ip -n $host link set lo up
         done",
        HOSTS - 1
    ));
    test();
}

/// Takes an executor's host off the bridge. Its packets vanish, and neither end is told.
pub fn cut_off(executor: u32) {
    shell(&format!("ip link set wire{} nomaster", executor % HOSTS));
}

pub fn reconnect_all() {
    shell(&format!(
        "for n in $(seq 0 {}); do ip link set wire$n master hub; ip -n 10.77.0.1$n neighbour flush all; done
         ip neighbour flush all",
        HOSTS - 1
    ));
}

#[test]
#[ignore = "needs root and iproute2, to make network namespaces"]
fn the_examples_give_the_same_output_with_a_host_for_each_executor() {
    among_hosts(|| {
        let settings = settings();
        let settings = Vec::from_iter(settings.iter().map(String::as_str));
        assert_same_output_as_local(|name| vec![program(name).into()], &settings);
        // A name that resolves as a Debian host's own does, and no address for the driver.
        shell("echo 127.0.1.1 >/proc/sys/kernel/hostname");
        let app = App::start("command", &settings[2..]);
        let mut hosts = Vec::from_iter(app.addresses(3).into_iter().map(|(host, _)| host));
        hosts.sort();
        assert_eq!(hosts, ["10.77.0.1", "10.77.0.10", "10.77.0.11"]);
        app.finish();
    });
}
