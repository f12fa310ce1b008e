//! The life of each process, as the driver sees it: started, joined, admitted, ended and replaced.

use std::collections::HashMap;
use std::io::ErrorKind;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};

use super::process::{Process, STRAGGLE, TIME_TO_EXIT};
use super::protocol::{Ready, Role, ToDriver, Welcome};
use super::{Cluster, State, Ticket};
use crate::env::conf::keys;
use crate::env::ids::{ExecutorId, TaskId};
use crate::env::lock;
use crate::env::network::Connection;
use crate::env::network::link::Receiver;
use crate::scheduler::backend::Dismissal;
use crate::scheduler::backend::endpoint::Message;
use crate::scheduler::{Executor, Input, TaskOutput};

/// An executor that the scheduler refuses would be refused again at once.
const PAUSE_AFTER_A_REFUSAL: Duration = Duration::from_secs(10);
const WARN_EVERY: Duration = Duration::from_secs(15);
/// On top of the time that tasks get to end, for a process to remove its files.
const TIME_TO_TIDY: Duration = Duration::from_secs(10);

/// A place that one process after another fills.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum Post {
    Executor(u32),
    ShuffleService {
        host: Arc<str>,
        node: Option<String>,
    },
}

/// One process.
struct Life<'a> {
    cluster: &'a Arc<Cluster>,
    post: &'a Post,
    role: Role,
    /// Set once it is admitted.
    host: Option<Arc<str>>,
    /// The pieces of large results so far.
    results: HashMap<TaskId, Vec<u8>>,
}

enum End {
    /// It was told to, and is about to exit.
    Stopped,
    Closed(String),
    Refused(String),
    Lost(String),
}

impl Cluster {
    pub(super) async fn until(&self, condition: impl FnMut(&State) -> bool) {
        let _ = self.state.subscribe().wait_for(condition).await;
    }

    fn is_stopping(&self) -> bool {
        self.state.borrow().is_stopping
    }

    async fn stopping(&self) {
        self.until(|state| state.is_stopping).await;
    }

    fn tell(&self, message: Message) {
        // A scheduler that has stopped has no jobs left.
        let _ = self.scheduler.send(message);
    }

    pub(super) fn start_executors(self: &Arc<Self>) {
        (0..self.capacity.executors).for_each(|index| self.fill(Post::Executor(index)));
    }

    pub(super) fn dismiss(&self, executor: ExecutorId, dismissal: Dismissal) {
        if let Some(life) = lock(&self.dismissals).remove(&Role::Executor(executor)) {
            let _ = life.send(dismissal);
        }
    }

    pub(super) async fn stop_processes(&self) {
        {
            let roster = lock(&self.roster);
            self.state.send_modify(|state| state.is_stopping = true);
            roster.stop_all();
        }
        let next = || lock(&self.keepers).values_mut().find_map(Option::take);
        while let Some(mut keeper) = next() {
            let _ = (&mut keeper.0).await;
        }
    }

    pub(super) async fn warn_while_without_executors(self: Arc<Self>) {
        loop {
            let wanted = self.capacity.executors;
            self.until(|state| state.admitted == 0 && state.given_up < wanted)
                .await;
            let over = self.until(|state| state.admitted > 0 || state.given_up == wanted);
            if timeout(WARN_EVERY, over).await.is_err() {
                let address = &self.address;
                tracing::warn!("no executor has joined {address} yet; they may be queued");
            }
        }
    }

    /// Does nothing if the post has a keeper.
    fn fill(self: &Arc<Self>, post: Post) {
        let mut keepers = lock(&self.keepers);
        keepers
            .entry(post.clone())
            .or_insert_with(|| Some(self.network.spawn(Arc::clone(self).keep(post))));
    }

    async fn keep(self: Arc<Self>, post: Post) {
        let mut failed_starts = 0;
        while !self.is_stopping() {
            let mut life = Life::new(&self, &post);
            let end = life.run().await;
            let (End::Closed(why) | End::Refused(why) | End::Lost(why)) = &end else {
                return;
            };
            let role = life.role;
            if life.host.is_some() {
                failed_starts = 0;
                tracing::warn!("lost {role}: {why}");
            } else if !self.is_stopping() {
                failed_starts += 1;
                tracing::warn!("{role} did not start: {why}");
            }
            if failed_starts == self.conf.value(&keys::START_ATTEMPTS) {
                return self.give_up(&post, why);
            }
            if let End::Refused(_) = end {
                let _ = timeout(PAUSE_AFTER_A_REFUSAL, self.stopping()).await;
            }
        }
    }

    fn give_up(&self, post: &Post, why: &str) {
        let Post::Executor(_) = post else { return };
        self.state.send_modify(|state| {
            state.given_up += 1;
            if state.given_up == self.capacity.executors {
                let reason = format!("no executor can be started; for the last, {why}");
                self.tell(Message::Abandon(reason));
            }
        });
    }
}

impl<'a> Life<'a> {
    fn new(cluster: &'a Arc<Cluster>, post: &'a Post) -> Self {
        let role = match post {
            Post::Executor(_) => Role::Executor(ExecutorId(
                cluster.next_executor.fetch_add(1, Ordering::Relaxed),
            )),
            Post::ShuffleService { .. } => {
                Role::ShuffleService(cluster.next_service.fetch_add(1, Ordering::Relaxed))
            }
        };
        Self {
            cluster,
            post,
            role,
            host: None,
            results: HashMap::new(),
        }
    }

    /// Returns once the process is gone.
    async fn run(&mut self) -> End {
        let (cluster, (hand_over, joined)) = (self.cluster, oneshot::channel());
        let mut process = match self.launch() {
            Ok(process) => process,
            Err(error) => return End::Lost(error.to_string()),
        };
        lock(&cluster.awaited).insert(self.role, hand_over);
        // A process that has not been welcomed has no files, so it can simply be killed.
        let link = tokio::select! {
            Ok(connection) = joined => self.welcome(connection).await,
            why = process.failed_to_start() => Err(End::Lost(why)),
            () = cluster.stopping() => Err(End::Stopped),
        };
        lock(&cluster.awaited).remove(&self.role);
        let mut link = match link {
            Ok(link) => link,
            Err(end) => {
                process.mute();
                process.kill().await;
                return end;
            }
        };
        process.has_joined().await;
        let end = self.watch(&mut link, &mut process).await;
        self.leave(&end);
        if let End::Stopped = end {
            drop(link);
            let _ = timeout(TIME_TO_EXIT, process.ended()).await;
        }
        // With its link still open: at a close it would remove files that a service may be serving.
        process.kill().await;
        if let Some(host) = &self.host {
            lock(&cluster.roster).sweep(host);
        }
        end
    }

    fn launch(&self) -> crate::env::Result<Process> {
        let (host, node) = match self.post {
            Post::Executor(_) => (None, None),
            Post::ShuffleService { host, node } => (Some(host.to_string()), node.as_deref()),
        };
        let ticket = Ticket {
            role: self.role,
            driver: self.cluster.address.clone(),
            application: self.cluster.inheritance.application,
            secret: self.cluster.secret.clone(),
            host,
            bind_address: None,
        };
        self.cluster.launcher.start(ticket, node)
    }

    async fn welcome(&self, mut connection: Connection) -> Result<Receiver<ToDriver>, End> {
        let cluster = self.cluster;
        let settings = cluster.conf.iter();
        let welcome = Welcome {
            settings: settings
                .map(|(key, value)| (key.into(), value.into()))
                .collect(),
            inheritance: cluster.inheritance.clone(),
        };
        let sent = connection.send(&Some(welcome)).await;
        sent.map_err(|error| End::Lost(error.to_string()))?;
        let (sender, receiver) = cluster.network.link(connection);
        let mut roster = lock(&cluster.roster);
        if cluster.is_stopping() {
            sender.send(&super::ToProcess::Stop);
        }
        roster.add_link(self.role, sender);
        Ok(receiver)
    }

    async fn watch(&mut self, link: &mut Receiver<ToDriver>, process: &mut Process) -> End {
        let (cluster, (dismiss, dismissed)) = (self.cluster, oneshot::channel());
        lock(&cluster.dismissals).insert(self.role, dismiss);
        let ended = async {
            let why = process.ended().await;
            sleep(STRAGGLE).await;
            why
        };
        let time_to_stop = cluster.conf.value(&keys::KILL_TIMEOUT) + TIME_TO_TIDY;
        let overdue = async {
            cluster.stopping().await;
            sleep(time_to_stop).await;
        };
        let end = tokio::select! {
            end = self.converse(link) => end,
            why = ended => End::Lost(why),
            () = overdue => End::Lost(format!("it did not stop within {time_to_stop:?}")),
            Ok(dismissal) = dismissed => match dismissal {
                Dismissal::Refused(why) => End::Refused(why),
                Dismissal::Replaced(why) => End::Lost(why.into()),
            },
        };
        lock(&cluster.dismissals).remove(&self.role);
        match end {
            End::Closed(why) => {
                End::Closed(timeout(STRAGGLE, process.ended()).await.unwrap_or(why))
            }
            end => end,
        }
    }

    async fn converse(&mut self, link: &mut Receiver<ToDriver>) -> End {
        let cluster = self.cluster;
        loop {
            match (link.receive().await, self.role) {
                (Err(error), _) if error.kind() == ErrorKind::ConnectionReset => {
                    return End::Closed(error.to_string());
                }
                (Err(error), _) => return End::Lost(error.to_string()),
                (Ok(ToDriver::Leaving(cause)), _) => return cause.map_or(End::Stopped, End::Lost),
                (Ok(ToDriver::Ready(ready)), _) => self.admit(ready).await,
                (Ok(ToDriver::Block(block, place)), Role::Executor(executor)) => {
                    cluster.masters.blocks.update(executor, block, place);
                }
                (Ok(ToDriver::Progress(records_read)), Role::Executor(executor)) => {
                    cluster.tell(Message::Other(Input::Heartbeat {
                        executor,
                        records_read,
                    }));
                }
                (Ok(ToDriver::ResultPiece(task, piece)), _) => {
                    let result = self.results.entry(task).or_insert_with(|| {
                        cluster.tell(Message::Other(Input::TaskGettingResult(task)));
                        Vec::new()
                    });
                    result.extend_from_slice(&piece);
                }
                (Ok(ToDriver::Finished(mut finished)), _) => {
                    if let Some(bytes) = self.results.remove(&finished.report.task)
                        && let Ok(TaskOutput::Value(value)) = &mut finished.report.outcome
                    {
                        value.bytes = bytes;
                    }
                    cluster.tell(Message::Finished(finished));
                }
                (Ok(_), Role::ShuffleService(_)) => {}
            }
        }
    }

    async fn admit(&mut self, ready: Ready) {
        let cluster = self.cluster;
        let (id, host) = match (self.role, self.post) {
            (Role::Executor(id), _) => (id, Arc::clone(&ready.address.host)),
            (role, Post::ShuffleService { host, .. }) => {
                lock(&cluster.roster).add_service(role, host, ready.address);
                self.host = Some(Arc::clone(host));
                return cluster.state.send_modify(|_| {});
            }
            (Role::ShuffleService(_), Post::Executor(_)) => unreachable!("a role follows its post"),
        };
        // Its directories are known from here on, whatever becomes of it.
        let (address, memory, node) = (ready.address.clone(), ready.memory, ready.node.clone());
        lock(&cluster.roster).add_executor(id, ready);
        if cluster.conf.value(&keys::SHUFFLE_SERVICE) {
            self.wait_for_service(&host, node).await;
        }
        if cluster.is_stopping() {
            return;
        }
        self.host = Some(Arc::clone(&host));
        let cores = cluster.capacity.cores;
        cluster.tell(Message::Other(Input::ExecutorAdded(Executor {
            id,
            host,
            cores,
        })));
        cluster.masters.blocks.add_manager(id, address, memory);
        cluster.state.send_modify(|state| state.admitted += 1);
    }

    async fn wait_for_service(&self, host: &Arc<str>, node: Option<String>) {
        let (cluster, patience) = (
            self.cluster,
            self.cluster.conf.value(&keys::SERVICE_TIMEOUT),
        );
        cluster.fill(Post::ShuffleService {
            host: Arc::clone(host),
            node,
        });
        let mut changes = cluster.state.subscribe();
        let service_is_up = async {
            while !lock(&cluster.roster).has_service(host) && !cluster.is_stopping() {
                let _ = changes.changed().await;
            }
        };
        if timeout(patience, service_is_up).await.is_err() {
            tracing::warn!(
                "{host} has no shuffle service after {patience:?} (spark.shuffle.registration.timeout); \
                 until it has, the output of {} is lost with it",
                self.role
            );
        }
    }

    /// Makes the rest of the application stop counting on the process.
    fn leave(&self, end: &End) {
        let cluster = self.cluster;
        let why = match end {
            End::Stopped => None,
            End::Closed(why) | End::Refused(why) | End::Lost(why) => Some(why.clone()),
        };
        match (self.role, self.post) {
            (Role::Executor(id), _) => self.executor_left(id, why),
            (role, Post::ShuffleService { host, .. }) => {
                let served = lock(&cluster.roster).remove_service(role, host);
                if why.is_none() || served.is_empty() {
                    return;
                }
                // It may have removed the directories of those that live, so they go too.
                for id in served {
                    cluster.masters.blocks.forget_held_by(id, false);
                    cluster.dismiss(id, Dismissal::Replaced("its shuffle service was lost"));
                }
                cluster.tell(Message::Other(Input::HostLost(Arc::clone(host))));
            }
            (Role::ShuffleService(_), Post::Executor(_)) => unreachable!("a role follows its post"),
        }
    }

    fn executor_left(&self, executor: ExecutorId, why: Option<String>) {
        let cluster = self.cluster;
        let is_served = lock(&cluster.roster).remove_executor(executor);
        let (Some(reason), Some(_)) = (why, &self.host) else {
            return;
        };
        let cache_is_served = is_served && cluster.conf.value(&keys::SERVICE_SERVES_CACHE);
        cluster
            .masters
            .blocks
            .forget_held_by(executor, cache_is_served);
        cluster.masters.blocks.remove_manager(executor);
        cluster.state.send_modify(|state| state.admitted -= 1);
        // A task may have crashed it, and must not go on to crash one executor after another.
        cluster.tell(Message::Other(Input::ExecutorLost {
            executor,
            reason,
            caused_by_app: true,
        }));
    }
}
