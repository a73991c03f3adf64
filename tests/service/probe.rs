//! A service whose hooks are logged and can be scripted.

use creel::{Deadlines, Failure, Phase, Service, ServiceContext, ServiceError};

use crate::common::{Hold, Log};

#[derive(Debug, thiserror::Error)]
#[error("boom")]
pub(crate) struct Boom;

type Script = Box<dyn FnOnce(&ServiceContext) -> anyhow::Result<()> + Send>;

/// Logs `init NAME`, `start NAME` and so on as each hook is entered.
pub(crate) struct Probe {
    name: String,
    log: Log,
    scripts: Vec<(Phase, Script)>,
    children: Vec<Box<dyn Service>>,
    deadlines: Deadlines,
}

impl Log {
    pub(crate) fn probe(&self, name: &str) -> Probe {
        let (scripts, children) = Default::default();
        Probe {
            name: name.into(),
            log: self.clone(),
            scripts,
            children,
            deadlines: Deadlines::default(),
        }
    }

    /// The names of the probes that have entered this hook, in order.
    pub(crate) fn of(&self, phase: Phase) -> Vec<String> {
        let prefix = format!("{phase} ");
        self.entries().iter().filter_map(|line| Some(line.strip_prefix(&prefix)?.into())).collect()
    }
}

impl Probe {
    pub(crate) fn on(
        mut self,
        phase: Phase,
        script: impl FnOnce(&ServiceContext) -> anyhow::Result<()> + Send + 'static,
    ) -> Self {
        self.scripts.push((phase, Box::new(script)));
        self
    }

    pub(crate) fn failing(self, phase: Phase) -> Self {
        self.on(phase, |_| Err(Boom.into()))
    }

    pub(crate) fn held(self, phase: Phase, hold: &Hold) -> Self {
        let hold = hold.clone();
        self.on(phase, move |_| {
            hold.here();
            Ok(())
        })
    }

    /// Hands its context to the test, at `init`.
    pub(crate) fn lending(self, contexts: &Log<ServiceContext>) -> Self {
        let contexts = contexts.clone();
        self.on(Phase::Init, move |cx| {
            contexts.push(cx.clone());
            Ok(())
        })
    }

    /// Owns `value` until it is dropped.
    pub(crate) fn owning(self, value: impl Send + 'static) -> Self {
        self.on(Phase::Run, move |_| {
            drop(value);
            Ok(())
        })
    }

    pub(crate) fn with(mut self, child: impl Service) -> Self {
        self.children.push(Box::new(child));
        self
    }

    pub(crate) fn within(mut self, deadlines: Deadlines) -> Self {
        self.deadlines = deadlines;
        self
    }

    fn run(&mut self, phase: Phase, cx: &ServiceContext) -> anyhow::Result<()> {
        self.log.push(format!("{phase} {}", self.name));
        self.scripts.extract_if(.., |(of, _)| *of == phase).try_for_each(|(_, script)| script(cx))
    }
}

impl Service for Probe {
    fn name(&self) -> &str {
        &self.name
    }

    fn init(&mut self, cx: &ServiceContext) -> anyhow::Result<()> {
        self.run(Phase::Init, cx)
    }

    fn start(&mut self, cx: &ServiceContext) -> anyhow::Result<()> {
        self.run(Phase::Start, cx)
    }

    fn drain(&mut self, cx: &ServiceContext) -> anyhow::Result<()> {
        self.run(Phase::Drain, cx)
    }

    fn stop(&mut self, cx: &ServiceContext) -> anyhow::Result<()> {
        self.run(Phase::Stop, cx)
    }

    fn deadlines(&self) -> Deadlines {
        self.deadlines
    }

    fn take_children(&mut self) -> Vec<Box<dyn Service>> {
        std::mem::take(&mut self.children)
    }
}

/// The failure that a call must have returned.
#[track_caller]
pub(crate) fn failure<T: std::fmt::Debug>(result: Result<T, ServiceError>) -> Failure {
    match result {
        Err(ServiceError::Failed(failure)) => failure,
        other => panic!("expected a failure, and got {other:?}"),
    }
}

/// Where each of the failures happened, in order.
pub(crate) fn places(failure: &Failure) -> Vec<(&str, Phase)> {
    [failure].into_iter().chain(failure.later()).map(|f| (f.path(), f.phase())).collect()
}
