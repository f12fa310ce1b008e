//! One call of a plan function, on the driver or again on an executor.
//!
//! Whatever could differ between the two is a *fact*: ids, listings of files, the records given to
//! `parallelize`. The driver finds each fact and notes it, and an executor reads the notes.

use std::hash::{BuildHasher, Hash};
use std::sync::{Arc, Mutex};

use foldhash::quality::FixedState;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::cleaner::{Claim, Resource};
use super::recipe::Kept;
use super::services::{Ids, Services, Site};
use crate::env::{Error, Result, lock};

#[derive(Serialize, Deserialize)]
pub(super) struct Fact {
    /// A hash of what was asked, by which an executor notices that it has gone another way.
    question: u32,
    #[serde(with = "serde_bytes")]
    answer: Vec<u8>,
}

/// What an executor needs to repeat a call.
#[derive(Default)]
pub(super) struct Notes {
    pub(super) facts: Vec<Fact>,
    /// The recipes of the shared datasets that it opens.
    pub(super) datasets: Vec<u32>,
    /// Those recipes, and the broadcasts that it reads.
    pub(super) needs: Vec<Arc<Kept>>,
}

pub(super) struct Call {
    pub(super) site: Arc<Site>,
    side: Side,
    /// The first error of a step that has no way to return one.
    failure: Mutex<Option<Error>>,
}

enum Side {
    /// A local master takes no notes.
    Driver(Arc<Services>, Option<Mutex<Notes>>),
    Executor(Mutex<std::vec::IntoIter<Fact>>),
}

pub(super) fn went_another_way() -> Error {
    Error::Usage(
        "a plan function built other steps on an executor than on the driver; it must depend on \
         nothing but its arguments, and not on the order of a HashMap"
            .into(),
    )
}

impl Call {
    pub(super) fn on_driver(services: &Arc<Services>) -> Arc<Self> {
        let notes = services.site.capacity.is_cluster().then(Mutex::default);
        Self::new(&services.site, Side::Driver(Arc::clone(services), notes))
    }

    pub(super) fn on_executor(site: &Arc<Site>, facts: Vec<Fact>) -> Arc<Self> {
        Self::new(site, Side::Executor(Mutex::new(facts.into_iter())))
    }

    fn new(site: &Arc<Site>, side: Side) -> Arc<Self> {
        Arc::new(Self {
            site: Arc::clone(site),
            side,
            failure: Mutex::default(),
        })
    }

    /// `None` on an executor.
    pub(super) fn services(&self) -> Option<&Arc<Services>> {
        match &self.side {
            Side::Driver(services, _) => Some(services),
            Side::Executor(_) => None,
        }
    }

    /// What `find` gives on the driver. An error is a fact too, since the plan may go on after it.
    pub(super) fn fact<T: Serialize + DeserializeOwned>(
        &self,
        question: impl Hash,
        find: impl FnOnce(&Services) -> Result<T>,
    ) -> Result<T> {
        let question = || FixedState::default().hash_one(&question) as u32;
        match &self.side {
            Side::Driver(services, None) => find(services),
            Side::Driver(services, Some(notes)) => {
                let found = find(services);
                let answer = postcard::to_stdvec(&found.as_ref().map_err(Error::to_string));
                lock(notes).facts.push(Fact {
                    question: question(),
                    answer: answer.expect("facts are plain data"),
                });
                found
            }
            Side::Executor(facts) => {
                let fact = lock(facts)
                    .next()
                    .filter(|fact| fact.question == question());
                match fact.map(|fact| postcard::from_bytes::<Result<T, String>>(&fact.answer)) {
                    Some(Ok(answer)) => answer.map_err(Error::Usage),
                    _ => {
                        self.fail(went_another_way());
                        Err(went_another_way())
                    }
                }
            }
        }
    }

    /// Like `fact`, for a step that cannot return an error: that fails the whole call instead.
    pub(super) fn sure_fact<T: Serialize + DeserializeOwned + Default>(
        &self,
        question: impl Hash,
        find: impl FnOnce(&Services) -> Result<T>,
    ) -> T {
        let found = self.fact(question, find);
        found.map_err(|error| self.fail(error)).unwrap_or_default()
    }

    pub(super) fn next_id(&self, question: impl Hash, ids: fn(&Services) -> &Ids) -> u32 {
        self.sure_fact(question, |services| Ok(ids(services).next()))
    }

    /// The driver decides when things are freed, so an executor claims nothing.
    pub(super) fn claim(&self, resource: Resource) -> Option<Claim> {
        Some(self.services()?.cleaner.claim(resource))
    }

    pub(super) fn note(&self, change: impl FnOnce(&mut Notes)) {
        if let Side::Driver(_, Some(notes)) = &self.side {
            change(&mut lock(notes));
        }
    }

    /// Ends the call, and returns its notes if it took any.
    pub(super) fn finish(&self) -> Result<Option<Notes>> {
        lock(&self.failure).take().map_or(Ok(()), Err)?;
        match &self.side {
            Side::Driver(_, notes) => Ok(notes
                .as_ref()
                .map(|notes| std::mem::take(&mut *lock(notes)))),
            Side::Executor(facts) if lock(facts).len() == 0 => Ok(None),
            Side::Executor(_) => Err(went_another_way()),
        }
    }

    fn fail(&self, error: Error) {
        lock(&self.failure).get_or_insert(error);
    }
}
