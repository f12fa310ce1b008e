//! The rules that every sequence of actions must keep. Each test runs under them.

use std::collections::{BTreeMap, BTreeSet};

use flintbus::events::{JobResult, SparkEvent, TaskEndReason};
use flintbus::scheduler::Action;

#[derive(Default)]
pub struct Grammar {
    /// Each running job's stages.
    jobs: BTreeMap<i64, Vec<i64>>,
    ended_jobs: BTreeMap<i64, bool>,
    attempts_made: BTreeMap<i64, i64>,
    running_stages: BTreeSet<i64>,
    /// Each running task's executor.
    running_tasks: BTreeMap<i64, String>,
    succeeded_tasks: BTreeSet<i64>,
    last_task: Option<i64>,
    free_cores: BTreeMap<String, i64>,
    delivered: BTreeSet<(u32, u32)>,
}

impl Grammar {
    pub fn check<P, R>(&mut self, action: &Action<P, R>) {
        match action {
            Action::Post(event) => self.check_event(event),
            Action::Launch(task) => assert_eq!(self.last_task, Some(task.id.0 as i64)),
            Action::Kill { task, .. } => assert!(self.running_tasks.contains_key(&(task.0 as i64))),
            Action::Deliver { job, partition, .. } => {
                assert!(
                    self.jobs.contains_key(&job.0.into()),
                    "delivered outside its job"
                );
                assert!(
                    self.delivered.insert((job.0, *partition)),
                    "delivered twice"
                );
            }
            Action::JobEnded { job, result } => {
                assert!(
                    !self.jobs.contains_key(&job.0.into()),
                    "woken before JobEnd"
                );
                // A job that is refused has no events.
                assert_eq!(
                    self.ended_jobs.get(&job.0.into()) == Some(&true),
                    result.is_ok()
                );
            }
            _ => {}
        }
    }

    pub fn check_closed(&self) {
        assert!(self.jobs.is_empty(), "jobs without an end: {:?}", self.jobs);
        assert!(self.running_stages.is_empty(), "stages without an end");
        assert!(
            self.running_tasks.is_empty(),
            "tasks without an end: {:?}",
            self.running_tasks
        );
    }

    fn is_needed(&self, stage: i64) -> bool {
        self.jobs.values().any(|stages| stages.contains(&stage))
    }

    fn check_is_running(&self, stage: i64, attempt: i64) {
        assert!(
            self.running_stages.contains(&stage),
            "stage {stage} is not running"
        );
        assert_eq!(self.attempts_made[&stage], attempt + 1);
    }

    fn check_event(&mut self, event: &SparkEvent) {
        match event {
            SparkEvent::JobStart(start) => {
                for (info, id) in start.stage_infos.iter().zip(&start.stage_ids) {
                    assert_eq!(info.stage_id, *id);
                    assert!(
                        info.parent_ids
                            .iter()
                            .all(|p| p < id && start.stage_ids.contains(p))
                    );
                }
                assert!(
                    self.jobs
                        .insert(start.job_id, start.stage_ids.clone())
                        .is_none()
                );
            }
            SparkEvent::JobEnd(end) => {
                assert!(self.jobs.remove(&end.job_id).is_some());
                self.ended_jobs
                    .insert(end.job_id, end.result == JobResult::JobSucceeded);
                assert!(
                    self.running_stages
                        .iter()
                        .all(|stage| self.is_needed(*stage))
                );
            }
            SparkEvent::StageSubmitted(submitted) => {
                let info = &submitted.stage_info;
                assert!(self.is_needed(info.stage_id) && info.num_tasks > 0);
                let cached = info
                    .rdd_infos
                    .iter()
                    .any(|rdd| rdd.storage_level.use_memory);
                assert!(
                    cached
                        || info
                            .parent_ids
                            .iter()
                            .all(|p| !self.running_stages.contains(p))
                );
                assert!(
                    self.running_stages.insert(info.stage_id),
                    "two attempts at once"
                );
                *self.attempts_made.entry(info.stage_id).or_default() += 1;
                self.check_is_running(info.stage_id, info.attempt_id);
            }
            SparkEvent::StageCompleted(completed) => {
                let info = &completed.stage_info;
                self.check_is_running(info.stage_id, info.attempt_id);
                assert!(
                    info.submission_time.is_some() && info.submission_time <= info.completion_time
                );
                self.running_stages.remove(&info.stage_id);
            }
            SparkEvent::TaskStart(start) => {
                let info = &start.task_info;
                self.check_is_running(start.stage_id, start.stage_attempt_id);
                assert!(self.last_task.replace(info.task_id) < Some(info.task_id));
                let free = self
                    .free_cores
                    .get_mut(&*info.executor_id)
                    .expect("a live executor");
                *free -= 1;
                assert!(*free >= 0, "more tasks than cores");
                self.running_tasks
                    .insert(info.task_id, info.executor_id.to_string());
            }
            SparkEvent::TaskEnd(end) if end.reason == TaskEndReason::Resubmitted => {
                assert!(self.succeeded_tasks.remove(&end.task_info.task_id));
            }
            SparkEvent::TaskEnd(end) => {
                let info = &end.task_info;
                let executor = self
                    .running_tasks
                    .remove(&info.task_id)
                    .expect("one end for a start");
                *self.free_cores.get_mut(&executor).unwrap() += 1;
                assert!(info.finish_time >= info.launch_time && info.finish_time > 0);
                assert_eq!(
                    end.reason == TaskEndReason::Success,
                    !info.failed && !info.killed
                );
                if end.reason == TaskEndReason::Success {
                    self.succeeded_tasks.insert(info.task_id);
                }
            }
            SparkEvent::ExecutorAdded(added) => {
                let cores = added.executor_info.total_cores;
                assert!(
                    self.free_cores
                        .insert(added.executor_id.to_string(), cores)
                        .is_none()
                );
            }
            SparkEvent::ExecutorRemoved(removed) => {
                assert!(self.free_cores.remove(&*removed.executor_id).is_some());
                assert!(
                    self.running_tasks
                        .values()
                        .all(|at| **at != *removed.executor_id)
                );
            }
            _ => {}
        }
    }
}
