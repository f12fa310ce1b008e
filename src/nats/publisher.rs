//! The listener that sends a bus's events to a stream.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc;
use std::{io, mem};

use serde::Serialize;
use serde::ser::Error;
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};

use super::appender::Appender;
use super::batch::Batch;
use super::link::{Link, LinkError};
use crate::Listener;

/// A message is sent when it is this large, or sooner if the listener has caught up.
const MESSAGE_BYTES: usize = 256 << 10;

/// A listener that appends every event to a JetStream stream, once and in order.
///
/// It fills one message while the last awaits its acknowledgement, and then waits, however long
/// the server is away; the listener's [`Overflow`](crate::Overflow) decides what that means for the
/// bus. A flush waits for the acknowledgements, and fails if an event since the last flush was too
/// large or could not be serialized.
#[derive(Debug)]
pub struct Publisher {
    lines: Vec<u8>,
    /// The gap before `lines`.
    missed: u64,
    message_bytes: usize,
    batches: UnboundedSender<Batch>,
    /// For each batch, once it is stored, why any of its events were left out.
    receipts: mpsc::Receiver<Vec<String>>,
    in_flight: bool,
    /// Since the last flush: how many events were left out, and why the first was.
    left_out: Option<(u64, String)>,
}

impl Link {
    /// Connects, and returns a listener to attach to a bus.
    pub fn publisher(&self) -> Result<Publisher, LinkError> {
        if self.has_wildcard() {
            return Err(LinkError::new("publish", "the subject has a wildcard"));
        }
        let (batches, mut queue) = unbounded_channel();
        let (acknowledge, receipts) = mpsc::channel();
        let (size_limit, _thread) = self.start(
            async |connection| {
                Appender::new(connection)
                    .await
                    .map(|it| (it.size_limit(), it))
            },
            async move |mut appender: Appender| {
                while let Some(batch) = queue.recv().await
                    && acknowledge.send(appender.append(batch).await).is_ok()
                {}
            },
        )?;
        Ok(Publisher {
            lines: Vec::new(),
            missed: 0,
            // The last event overshoots; with room for it, a message seldom has to be split.
            message_bytes: MESSAGE_BYTES.min(size_limit / 2),
            batches,
            receipts,
            in_flight: false,
            left_out: None,
        })
    }
}

impl Publisher {
    fn send(&mut self) {
        if self.lines.is_empty() && self.missed == 0 {
            return;
        }
        self.await_receipt();
        let batch = Batch {
            missed: mem::take(&mut self.missed),
            lines: self.lines.clone().into(),
        };
        self.lines.clear();
        // If the thread is gone, the missing receipt says so.
        self.batches.send(batch).ok();
        self.in_flight = true;
    }

    fn await_receipt(&mut self) {
        if mem::take(&mut self.in_flight) {
            let reasons = self
                .receipts
                .recv()
                .expect("the NATS thread outlives its publisher");
            reasons
                .into_iter()
                .for_each(|reason| self.leave_out(reason));
        }
    }

    fn leave_out(&mut self, reason: String) {
        let (count, _) = self.left_out.get_or_insert_with(|| {
            tracing::error!("an event was not published: {reason}");
            (0, reason)
        });
        *count += 1;
    }

    fn mark_gap(&mut self, missed: u64) {
        if !self.lines.is_empty() {
            self.send();
        }
        self.missed += missed;
    }
}

impl<E: Serialize> Listener<E> for Publisher {
    fn on_event(&mut self, event: &E) {
        let start = self.lines.len();
        let write = AssertUnwindSafe(|| serde_json::to_writer(&mut self.lines, event));
        let written = catch_unwind(write).unwrap_or_else(|_| Err(Error::custom("it panicked")));
        if let Err(error) = written {
            self.lines.truncate(start);
            self.leave_out(format!("an event cannot be serialized: {error}"));
            return self.mark_gap(1);
        }
        // Only raw JSON inside an event can have a newline, and there it is white space.
        for byte in &mut self.lines[start..] {
            *byte = if *byte == b'\n' { b' ' } else { *byte };
        }
        self.lines.push(b'\n');
        if self.lines.len() >= self.message_bytes {
            self.send();
        }
    }

    fn on_gap(&mut self, missed: u64) {
        self.mark_gap(missed);
    }

    fn on_idle(&mut self) {
        self.send();
    }

    fn on_flush(&mut self) -> io::Result<()> {
        self.send();
        self.await_receipt();
        self.left_out.take().map_or(Ok(()), |(count, reason)| {
            Err(io::Error::other(format!(
                "events not published: {count}; the first: {reason}"
            )))
        })
    }
}
