//! The bridge beside a bare `async-nats` publisher, each until the server has acknowledged all.
//!
//! `cargo bench --features nats --bench nats`, with `nats-server` on PATH.

#[expect(dead_code, reason = "nothing is restarted here")]
#[path = "../tests/nats/server.rs"]
mod server;

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use async_nats::jetstream::{self, stream};
use flintbus::Bus;
use flintbus::nats::Link;
use serde::{Deserialize, Serialize};

use crate::server::Server;

const ROUNDS: usize = 3;
/// The bare publisher's unacknowledged messages: at most this many, and about 8 MiB.
const WINDOW: usize = 4000;

#[derive(Serialize, Deserialize)]
struct Event {
    number: usize,
    text: String,
}

#[derive(Clone, Copy)]
struct Load {
    events: usize,
    bytes: usize,
}

impl Load {
    fn events(self) -> impl Iterator<Item = Event> {
        // The rest of an event's JSON takes about 28 bytes.
        (0..self.events).map(move |number| Event {
            number,
            text: "x".repeat(self.bytes - 28),
        })
    }
}

/// Sends a message whenever it has `message_bytes`, so one for each event if that is 1.
fn bare(server: &Server, load: Load, message_bytes: usize) -> Duration {
    let publish = async {
        let context = jetstream::new(async_nats::connect(server.address()).await?);
        context
            .create_stream(stream::Config {
                name: "bare".into(),
                ..Default::default()
            })
            .await?;
        let window = WINDOW.min((8 << 20) / message_bytes.max(load.bytes));
        let (mut acks, mut message) = (VecDeque::new(), Vec::new());
        let start = Instant::now();
        for event in load.events() {
            serde_json::to_writer(&mut message, &event)?;
            message.push(b'\n');
            if message.len() >= message_bytes || event.number + 1 == load.events {
                acks.push_back(context.publish("bare", message.clone().into()).await?);
                message.clear();
            }
            if acks.len() >= window
                && let Some(oldest) = acks.pop_front()
            {
                oldest.await?;
            }
        }
        for ack in acks {
            ack.await?;
        }
        Ok::<_, async_nats::Error>(start.elapsed())
    };
    tokio::runtime::Runtime::new()
        .unwrap()
        .block_on(publish)
        .unwrap()
}

/// The times to publish, and then to read into another bus.
fn bridge(server: &Server, load: Load) -> [Duration; 2] {
    let link = Link::new(server.address(), "bridge");
    let bus = Bus::builder().build().unwrap();
    bus.listener("nats")
        .spawn(link.publisher().unwrap())
        .unwrap();
    bus.start().unwrap();
    let start = Instant::now();
    load.events().for_each(|event| bus.post(event).unwrap());
    bus.flush(Duration::from_secs(60)).unwrap();
    let published = start.elapsed();

    let bus = Bus::<Event>::builder().build().unwrap();
    let mut receiver = bus.listener("check").subscribe().unwrap();
    bus.start().unwrap();
    let start = Instant::now();
    let _source = link.source(bus.handle()).spawn().unwrap();
    (0..load.events).for_each(|number| assert_eq!(receiver.recv().unwrap().number, number));
    [published, start.elapsed()]
}

fn main() {
    println!("Thousands of events a second, median of {ROUNDS} rounds:\n");
    println!("| bytes | events | bare, one a message | bare, packed | publisher | source |");
    println!("|---|---|---|---|---|---|");
    for load in [
        Load {
            events: 1_000_000,
            bytes: 64,
        },
        Load {
            events: 100_000,
            bytes: 2048,
        },
    ] {
        let rounds = [(); ROUNDS].map(|()| {
            let single = bare(&Server::start(""), load, 1);
            let packed = bare(&Server::start(""), load, 256 << 10);
            let [published, read] = bridge(&Server::start(""), load);
            [single, packed, published, read]
        });
        let rates = [0, 1, 2, 3].map(|column| {
            let mut times = rounds.map(|round| round[column]);
            times.sort_unstable();
            format!(
                "{:.0}",
                load.events as f64 / times[ROUNDS / 2].as_secs_f64() / 1e3
            )
        });
        println!(
            "| {} | {} | {} |",
            load.bytes,
            load.events,
            rates.join(" | ")
        );
    }
}
