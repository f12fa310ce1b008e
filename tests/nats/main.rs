//! The bridge against a real NATS server.

mod access;
mod outages;
mod publishing;
mod relay;
mod resuming;
mod server;

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use async_nats::jetstream::{self, Context, stream};
use flintbus::nats::{Link, Source};
use flintbus::{Bus, Overflow};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::server::Server;

const PATIENCE: Duration = Duration::from_secs(90);

#[track_caller]
fn until(condition: impl Fn() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < PATIENCE, "it never happened");
        std::thread::sleep(Duration::from_millis(2));
    }
}

fn link(server: &Server) -> Link {
    Link::new(server.address(), "events")
}

/// Does something to the server with the plain client.
fn administer<T>(server: &Server, action: impl AsyncFnOnce(Context) -> T) -> T {
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        action(jetstream::new(
            async_nats::connect(server.address()).await.unwrap(),
        ))
        .await
    })
}

fn create_stream(server: &Server, config: stream::Config) {
    let config = stream::Config {
        name: "events".into(),
        subjects: vec!["flintbus.>".into()],
        ..config
    };
    administer(server, async |context| {
        context.create_stream(config).await.map(drop)
    })
    .unwrap();
}

fn publishing<E: Serialize + Send + Sync + 'static>(link: &Link, overflow: Overflow) -> Bus<E> {
    let bus = Bus::builder().capacity(1024).build().unwrap();
    bus.listener("nats")
        .overflow(overflow)
        .spawn(link.publisher().unwrap())
        .unwrap();
    bus.start().unwrap();
    bus
}

fn publish(link: &Link, events: std::ops::Range<u64>) {
    let bus = publishing(link, Overflow::Block);
    bus.post_batch(events).unwrap();
    assert!(bus.stop().listeners[0].flush_error.is_none());
}

/// A source, and a bus that keeps all that it posts.
struct Watcher<E: Send + Sync + 'static> {
    source: Source,
    seen: Arc<Mutex<Vec<E>>>,
    _bus: Bus<E>,
}

impl<E: DeserializeOwned + Clone + Send + Sync + 'static> Watcher<E> {
    fn new(link: &Link, durable: Option<&str>) -> Self {
        let (bus, seen) = (
            Bus::builder().build().unwrap(),
            Arc::<Mutex<Vec<E>>>::default(),
        );
        let keep = seen.clone();
        bus.listener("keep")
            .spawn(move |event: &E| keep.lock().unwrap().push(event.clone()))
            .unwrap();
        bus.start().unwrap();
        let source = durable
            .into_iter()
            .fold(link.source(bus.handle()), |it, name| it.durable(name));
        Self {
            source: source.spawn().unwrap(),
            seen,
            _bus: bus,
        }
    }

    /// All that has arrived, once that is at least `count` events.
    #[track_caller]
    fn first(&self, count: usize) -> Vec<E> {
        until(|| self.seen.lock().unwrap().len() >= count);
        self.seen.lock().unwrap().clone()
    }
}
