use std::fmt;
use std::time::Duration;

use creel_engine::LifeCycle;

use crate::ServiceContext;

/// A part of a daemon. The author writes hooks, all optional; the framework owns the state.
///
/// Hooks run one at a time on the tree's runner thread, each at most once. A service's `init` and
/// `start` run before its children's, and its `drain` and `stop` after theirs. An error or a panic
/// in a hook fails the service, which stops the tree.
#[doc(alias = "AbstractService")]
#[expect(unused_variables, reason = "the defaults do nothing")]
pub trait Service: Send + 'static {
    /// The last part of the service's path: not empty, without `/` or control characters, and
    /// unique among its siblings. It is read once.
    fn name(&self) -> &str;

    /// Opens resources, registers handlers and adds children.
    #[doc(alias = "serviceInit")]
    fn init(&mut self, cx: &ServiceContext) -> anyhow::Result<()> {
        Ok(())
    }

    /// Begins to work. The whole tree is inited by now.
    #[doc(alias = "serviceStart")]
    fn start(&mut self, cx: &ServiceContext) -> anyhow::Result<()> {
        Ok(())
    }

    /// Stops taking work in, while every service is still up. It runs only on a started service.
    fn drain(&mut self, cx: &ServiceContext) -> anyhow::Result<()> {
        Ok(())
    }

    /// Releases resources, after accepted work has ended. It runs exactly if `init` was entered,
    /// even if that failed. The service is dropped afterwards.
    #[doc(alias = "serviceStop")]
    fn stop(&mut self, cx: &ServiceContext) -> anyhow::Result<()> {
        Ok(())
    }

    /// The deadlines for this service and its descendants. One that is not set is its parent's. It
    /// is read once.
    fn deadlines(&self) -> Deadlines {
        Deadlines::default()
    }

    /// Hands over the children that exist before `init`. It is called once, when the service
    /// joins a tree. Others are added with [`ServiceContext::add_child`].
    fn take_children(&mut self) -> Vec<Box<dyn Service>> {
        Vec::new()
    }

    #[doc(hidden)]
    fn engine(&self) -> Option<LifeCycle> {
        None
    }

    /// Spares a `Box<dyn Service>` a second box.
    #[doc(hidden)]
    fn boxed(self) -> Box<dyn Service>
    where
        Self: Sized,
    {
        Box::new(self)
    }
}

impl Service for Box<dyn Service> {
    fn name(&self) -> &str {
        (**self).name()
    }

    fn init(&mut self, cx: &ServiceContext) -> anyhow::Result<()> {
        (**self).init(cx)
    }

    fn start(&mut self, cx: &ServiceContext) -> anyhow::Result<()> {
        (**self).start(cx)
    }

    fn drain(&mut self, cx: &ServiceContext) -> anyhow::Result<()> {
        (**self).drain(cx)
    }

    fn stop(&mut self, cx: &ServiceContext) -> anyhow::Result<()> {
        (**self).stop(cx)
    }

    fn deadlines(&self) -> Deadlines {
        (**self).deadlines()
    }

    fn take_children(&mut self) -> Vec<Box<dyn Service>> {
        (**self).take_children()
    }

    fn engine(&self) -> Option<LifeCycle> {
        (**self).engine()
    }

    fn boxed(self) -> Box<dyn Service> {
        self
    }
}

/// Where a service is in its life. It only moves forward, once a hook has finished for the service
/// and for all its children.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
pub enum ServiceState {
    /// As it was built.
    NotInited,
    /// `init` has finished.
    Inited,
    /// `start` has finished.
    Started,
    /// Final, and reachable from every other state.
    Stopped,
}

impl fmt::Display for ServiceState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

/// How long a service may take to come up, and to stop.
///
/// A service that overruns is marked failed and stopped, and the rest of the tree is still stopped.
/// The default value sets neither deadline, and so keeps the parent's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Deadlines {
    start: Option<Duration>,
    stop: Option<Duration>,
}

/// The deadlines that hold for a service.
#[derive(Clone, Copy)]
pub(crate) struct Allowed {
    pub(crate) start: Duration,
    pub(crate) stop: Duration,
    /// The service has set `stop` itself.
    pub(crate) sets_stop: bool,
}

impl Allowed {
    pub(crate) const BY_DEFAULT: Self =
        Self { start: Duration::MAX, stop: Duration::from_secs(25), sets_stop: false };

    pub(crate) fn changed_by(self, own: Deadlines) -> Self {
        let (start, stop) = (own.start.unwrap_or(self.start), own.stop.unwrap_or(self.stop));
        Self { start, stop, sets_stop: own.stop.is_some() }
    }
}

impl Deadlines {
    /// Sets the deadline of each `init` hook, and of each `start` hook. By default there is none,
    /// until a stop is requested: from then on the hook is a step of that stop.
    #[must_use]
    pub fn start(self, start: Duration) -> Self {
        Self { start: Some(start), ..self }
    }

    /// Sets the budget for the whole stop of this service and all below it. The default is 25 s.
    ///
    /// Each step of the stop may take four fifths of what is left, so healthy hooks still run behind
    /// hung ones. With up to 20 hung steps, the stop returns within 1.2 times its budget. A budget
    /// that is set cuts a longer one below it; the default does not.
    #[must_use]
    pub fn stop(self, stop: Duration) -> Self {
        Self { stop: Some(stop), ..self }
    }
}
