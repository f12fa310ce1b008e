//! The plan functions of an application.
//!
//! A plan is always called as another process would call it, through this table and with arguments
//! decoded from bytes. A program that works on one master therefore has no hidden tie to it.

use std::any::{Any, TypeId, type_name};
use std::collections::HashMap;
use std::sync::Arc;

use crate::dataset::{Data, Plan, Services};
use crate::env::serializer::Format;
use crate::env::{Error, Result};

/// A plan function: a `fn`, or a closure that captures nothing, from a [`Plan`] and arguments `A` to
/// an action or a dataset. Use a tuple or a struct for several arguments.
pub trait PlanFn<A, Output>: Fn(&Plan, A) -> Result<Output> + Copy + Send + Sync + 'static {}

impl<A, Output, F: Fn(&Plan, A) -> Result<Output> + Copy + Send + Sync + 'static> PlanFn<A, Output>
    for F
{
}

type Erased = Box<dyn Fn(&Plan, &Format, &[u8]) -> Result<Box<dyn Any>> + Send + Sync>;

#[derive(Default)]
pub(super) struct Plans(HashMap<TypeId, Erased>);

impl Plans {
    pub(super) fn register<A: Data, Output: 'static, F: PlanFn<A, Output>>(&mut self, function: F) {
        const {
            assert!(
                size_of::<F>() == 0,
                "a plan must be a function's name, or a closure that captures nothing"
            )
        };
        let erased: Erased = Box::new(move |plan, format, bytes| {
            Ok(Box::new(function(plan, format.decode(bytes)?)?))
        });
        self.0.insert(TypeId::of::<F>(), erased);
    }

    pub(super) fn call<A: Data, Output: 'static, F: PlanFn<A, Output>>(
        &self,
        _: F,
        services: &Arc<Services>,
        arguments: &A,
    ) -> Result<Output> {
        let function = self.0.get(&TypeId::of::<F>()).ok_or_else(|| {
            Error::Usage(format!(
                "the plan {} is not registered: pass it to ContextBuilder::plan",
                type_name::<F>()
            ))
        })?;
        let format = &services.env.serializers.format;
        let output = function(
            &Plan::new(services),
            format,
            &format.encode(arguments)?.bytes,
        )?;
        Ok(*output.downcast().expect("a function has one output type"))
    }
}
