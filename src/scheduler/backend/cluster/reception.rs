//! The driver's port: it answers requests, and hands each new process to whoever started it.

use std::io;
use std::sync::Arc;

use super::Cluster;
use super::protocol::{Role, Welcome};
use crate::env::lock;
use crate::env::network::Connection;
use crate::env::network::server::{Reply, Service};
use crate::env::requests::Request;

pub(super) struct Reception(pub(super) Arc<Cluster>);

impl Service for Reception {
    type Request = Request;

    fn answer(&self, request: Request, reply: &mut Reply) -> io::Result<()> {
        self.0.env.answer(request, reply)
    }

    async fn link(&self, mut connection: Connection) {
        let Ok(role) = connection.receive::<Role>().await else {
            return;
        };
        let starter = lock(&self.0.awaited).remove(&role);
        match starter {
            Some(starter) => drop(starter.send(connection)),
            None => drop(connection.send(&None::<Welcome>).await),
        }
    }
}
