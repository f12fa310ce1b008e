//! The backend of the `local` masters: one executor, on threads of the driver's process.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Condvar, Mutex};
use std::thread;
use std::time::Duration;

use super::endpoint::{Message, SchedulerRef};
use super::{Backend, Code, executor};
use crate::env::ids::{ExecutorId, TaskId};
use crate::env::{Env, Error, HOST, Result, lock};
use crate::scheduler::{Executor, Task};

/// Each narrow step of a stage takes a few frames.
const STACK_SIZE: usize = 32 << 20;

/// If another thread is handling a worker's report, the next task is microseconds away, and being
/// woken for it would cost more than the task.
const YIELDS_BEFORE_SLEEP: usize = 16;

pub(super) struct LocalBackend {
    cores: u32,
    pool: Arc<Pool>,
}

#[derive(Default)]
struct Pool {
    state: Mutex<State>,
    work: Condvar,
    exits: Condvar,
}

#[derive(Default)]
struct State {
    queue: VecDeque<(Task<Code>, Arc<AtomicBool>)>,
    kill_flags: foldhash::HashMap<TaskId, Arc<AtomicBool>>,
    /// Workers that will look at the queue without being woken. A worker that reports a task
    /// usually launches its own next one.
    returning: usize,
    workers: usize,
    stopping: bool,
}

impl LocalBackend {
    pub(super) fn start(
        cores: u32,
        slots: u32,
        env: &Arc<Env>,
        scheduler: &SchedulerRef,
    ) -> Result<Self> {
        let backend = Self {
            cores,
            pool: Arc::default(),
        };
        for slot in 0..slots {
            let (pool, env, scheduler) = (
                Arc::clone(&backend.pool),
                Arc::clone(env),
                scheduler.clone(),
            );
            let worker = thread::Builder::new()
                .name(format!("task-{slot}"))
                .stack_size(STACK_SIZE);
            worker
                .spawn(move || pool.work(&env, &scheduler))
                .map_err(Error::spawn)?;
            lock(&backend.pool.state).workers += 1;
        }
        Ok(backend)
    }
}

impl Pool {
    fn work(&self, env: &Arc<Env>, scheduler: &SchedulerRef) {
        let mut state = lock(&self.state);
        loop {
            let idle = |state: &mut State| state.queue.is_empty() && !state.stopping;
            state = self
                .work
                .wait_while(state, idle)
                .expect("no panics under the lock");
            let Some((task, killed)) = state.queue.pop_front() else {
                break;
            };
            drop(state);
            let id = task.id;
            let finished = executor::run(env, task, killed);
            lock(&self.state).returning += 1;
            // A scheduler that has stopped has given this task up.
            let _ = scheduler.send_here(Message::Finished(finished));
            state = lock(&self.state);
            for _ in 0..YIELDS_BEFORE_SLEEP {
                if !state.queue.is_empty() {
                    break;
                }
                drop(state);
                thread::yield_now();
                state = lock(&self.state);
            }
            state.returning -= 1;
            state.kill_flags.remove(&id);
        }
        state.workers -= 1;
        self.exits.notify_all();
    }

    fn close(&self) {
        lock(&self.state).stopping = true;
        self.work.notify_all();
    }
}

impl Backend for LocalBackend {
    fn executors(&self) -> Vec<Executor> {
        vec![Executor {
            id: ExecutorId::DRIVER,
            host: HOST.into(),
            cores: self.cores,
        }]
    }

    fn launch(&self, task: Task<Code>) {
        let killed = Arc::new(AtomicBool::new(false));
        let mut state = lock(&self.pool.state);
        state.kill_flags.insert(task.id, Arc::clone(&killed));
        state.queue.push_back((task, killed));
        let needs_a_sleeper = state.queue.len() > state.returning;
        drop(state);
        if needs_a_sleeper {
            self.pool.work.notify_one();
        }
    }

    fn kill(&self, _: ExecutorId, task: TaskId) {
        if let Some(killed) = lock(&self.pool.state).kill_flags.get(&task) {
            killed.store(true, Ordering::Relaxed);
        }
    }

    fn stop(&self, timeout: Duration) {
        self.pool.close();
        let waited = self
            .pool
            .exits
            .wait_timeout_while(lock(&self.pool.state), timeout, |state| state.workers > 0);
        let stuck = waited.expect("no panics under the lock").0.workers;
        if stuck > 0 {
            tracing::warn!(
                "leaving behind {stuck} tasks that did not end within {timeout:?} of being killed"
            );
        }
    }
}

impl Drop for LocalBackend {
    fn drop(&mut self) {
        self.pool.close();
    }
}
