//! The driver and the other executors, as an executor in a process of its own sees them.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::block_manager::Chunks;
use super::block_manager_master::{BlockId, Holder};
use super::conf::Conf;
use super::ids::{ExecutorId, ShuffleId};
use super::lock;
use super::map_output_tracker::{MapOutputCache, MapOutputError, MapOutputs};
use super::network::client::{Client, Expected};
use super::network::{Address, Network};
use super::requests::{self, Request};
use super::serializer_manager::Framing;
use super::shuffle::fetcher::FetchSettings;
use super::{Error, Result};

/// Who serves what an executor has written. The driver keeps every executor told.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Route {
    /// The executor, while it lives.
    pub(crate) own: Option<Address>,
    /// Its host's shuffle service.
    pub(crate) service: Option<Address>,
}

impl Route {
    pub(super) fn for_shuffles(self) -> Option<Address> {
        self.service.or(self.own)
    }
}

pub(crate) struct Remote {
    pub(super) client: Client,
    driver: Address,
    routes: Mutex<HashMap<ExecutorId, Route>>,
    pub(crate) map_outputs: MapOutputCache,
    pub(super) fetching: FetchSettings,
}

impl Remote {
    pub(crate) fn new(conf: &Conf, network: Network, driver: Address) -> Arc<Self> {
        let to_driver = Route {
            own: Some(driver.clone()),
            service: None,
        };
        Arc::new(Self {
            client: Client::new(network),
            driver,
            routes: Mutex::new([(ExecutorId::DRIVER, to_driver)].into()),
            map_outputs: MapOutputCache::default(),
            fetching: FetchSettings::of(conf),
        })
    }

    pub(crate) fn route(&self, executor: ExecutorId) -> Route {
        let routes = lock(&self.routes);
        routes.get(&executor).cloned().unwrap_or_default()
    }

    pub(crate) fn set_route(&self, executor: ExecutorId, route: Route) {
        let old = lock(&self.routes).insert(executor, route.clone());
        if let (Some(gone), None) = (old.and_then(|old| old.own), route.own) {
            self.client.forget(&gone);
        }
    }

    pub(super) fn ask_driver<T: DeserializeOwned>(&self, request: Request) -> Result<T> {
        let answer = self
            .client
            .request(&self.driver, request, Expected::ONE_PART, || true);
        answer.value().map_err(|error| {
            self.client.forget(&self.driver);
            Error::Runtime(format!("no answer from the driver at {error}"))
        })
    }

    /// Asks the driver once for all of this executor's tasks.
    pub(super) fn outputs(&self, shuffle: ShuffleId) -> Result<Result<MapOutputs, MapOutputError>> {
        let fetch = || match self.ask_driver(Request::MapOutputs(shuffle)) {
            Ok(Ok(outputs)) => Ok(outputs),
            failure => Err(failure),
        };
        let outputs = self.map_outputs.outputs(shuffle, fetch);
        outputs.map(Ok).or_else(|failure| failure)
    }

    /// A block from any holder but `own`. Different askers start with different holders.
    pub(super) fn block(
        self: &Arc<Self>,
        own: ExecutorId,
        block: BlockId,
        framing: &Framing,
    ) -> Result<Option<Chunks>> {
        let mut holders: Vec<Holder> = self.ask_driver(Request::Holders(block))?;
        holders.retain(|holder| holder.executor != own);
        let first = (own.0 as usize + block.1 as usize) % holders.len().max(1);
        holders.rotate_left(first);
        Ok(holders
            .into_iter()
            .find_map(|holder| self.block_from(holder, block, framing)))
    }

    fn block_from(
        self: &Arc<Self>,
        Holder { executor, file }: Holder,
        block: BlockId,
        framing: &Framing,
    ) -> Option<Chunks> {
        let server = move |remote: &Self| {
            let route = remote.route(executor);
            route.own.or(route.service)
        };
        let route = self.route(executor);
        let (address, request) = match route.own {
            Some(own) => (own, Request::Block(block)),
            None => (route.service?, Request::BlockFile(executor, block, file?)),
        };
        let (remote, asked) = (Arc::clone(self), Some(address.clone()));
        let wanted = move || server(&remote) == asked;
        let answer = self
            .client
            .request(&address, request, Expected::ONE_PART, wanted);
        let unreadable =
            move |error| Error::Runtime(format!("cannot fetch block {block}: {error}"));
        let frames = framing.reader(requests::start_of(block), answer);
        let mut chunks = frames
            .map(move |chunk| chunk.map_err(unreadable))
            .peekable();
        chunks.peek()?.is_ok().then(|| Box::new(chunks) as Chunks)
    }
}
