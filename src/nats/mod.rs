//! Carries a bus's events to buses on other machines, through a NATS JetStream stream.
//!
//! A [`Publisher`] is a listener that appends events to the stream, and a [`Source`] posts the
//! stream's events to a bus. Each has a thread of its own, so neither needs an async runtime.
//!
//! ```no_run
//! use flintbus::{Bus, nats::Link};
//!
//! let link = Link::new("nats://127.0.0.1:4222", "orders");
//!
//! // On one machine:
//! let here = Bus::<String>::builder().build()?;
//! here.listener("nats").spawn(link.publisher()?)?;
//! here.start()?;
//! here.post("2 coffees".into())?;
//! here.stop(); // returns once the server has stored it
//!
//! // On another:
//! let there = Bus::<String>::builder().build()?;
//! there.listener("print").spawn(|order: &String| println!("{order}"))?;
//! there.start()?;
//! let source = link.source(there.handle()).durable("kitchen").spawn()?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod appender;
mod batch;
mod link;
mod position;
mod publisher;
mod reader;
mod retry;
mod source;

pub use async_nats::ConnectOptions;
pub use link::{Link, LinkError};
pub use publisher::Publisher;
pub use source::{Source, SourceBuilder, SourceStats};
