//! What several topics share.

use std::time::Duration;

use anyhow::Result;
use creel::{CompositeService, Phase, Service, ServiceContext};

pub(crate) use crate::common::*;
pub(crate) use crate::engines::*;

pub(crate) const SECOND: Duration = Duration::from_secs(1);
pub(crate) const HOUR: Duration = Duration::from_secs(3600);

pub(crate) fn root() -> CompositeService {
    CompositeService::new("r")
}

pub(crate) fn undone(path: &str, items: u64) -> String {
    format!("`{path}` failed in stop: accepted work was left undone (items: {items})")
}

type Hook = Box<dyn FnOnce(&ServiceContext) -> Result<()> + Send>;

/// A service with one hook.
pub(crate) struct Hooked(&'static str, Phase, Option<Hook>);

pub(crate) fn hooked(
    name: &'static str,
    phase: Phase,
    hook: impl FnOnce(&ServiceContext) -> Result<()> + Send + 'static,
) -> Hooked {
    Hooked(name, phase, Some(Box::new(hook)))
}

/// A service with one thread, named `thread`.
pub(crate) fn spawning(
    name: &'static str,
    body: impl FnOnce() -> Result<()> + Send + 'static,
) -> Hooked {
    hooked(name, Phase::Start, |cx| Ok(cx.spawn("thread", |_| body())?))
}

impl Hooked {
    fn run(&mut self, phase: Phase, cx: &ServiceContext) -> Result<()> {
        self.2.take_if(|_| phase == self.1).map_or(Ok(()), |hook| hook(cx))
    }
}

impl Service for Hooked {
    fn name(&self) -> &str {
        self.0
    }

    fn start(&mut self, cx: &ServiceContext) -> Result<()> {
        self.run(Phase::Start, cx)
    }

    fn drain(&mut self, cx: &ServiceContext) -> Result<()> {
        self.run(Phase::Drain, cx)
    }

    fn stop(&mut self, cx: &ServiceContext) -> Result<()> {
        self.run(Phase::Stop, cx)
    }
}
