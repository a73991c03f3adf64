use std::time::Duration;

use creel_engine::{WorkTracker, track_work};

use crate::check::Check;
use crate::error::{Phase, ServiceError};
use crate::handle::ServiceHandle;
use crate::node::Life;
use crate::service::Service;
use crate::threads;
use crate::token::StopToken;
use crate::tree::Member;

/// A service's view of its tree. Hooks get it, and can clone it for their threads.
///
/// A context does not keep the tree running.
#[derive(Clone, Debug)]
pub struct ServiceContext(pub(crate) Member);

impl ServiceContext {
    /// The service's path, such as `master/rpc/listener`.
    pub fn path(&self) -> String {
        self.0.node.path()
    }

    /// A handle to this service, which does not keep the tree running.
    pub fn handle(&self) -> ServiceHandle {
        ServiceHandle::observing(self.0.clone())
    }

    /// A handle to the tree's root, which does not keep the tree running.
    pub fn root(&self) -> ServiceHandle {
        ServiceHandle::observing(self.0.relative(self.0.node.root()))
    }

    /// The tree's monotonic time, counted from [`ServiceHandle::new`].
    pub fn now(&self) -> Duration {
        self.0.node.runtime().now().elapsed()
    }

    /// Adds a child, as [`ServiceHandle::add_child`] does.
    #[doc(alias = "addService")]
    pub fn add_child(&self, child: impl Service) -> Result<ServiceHandle, ServiceError> {
        self.handle().add_child(child)
    }

    /// Adds a child with this name that counts the service's own work, such as requests that its
    /// threads are serving. The status then shows that work, and a stop waits for it.
    pub fn work_tracker(&self, name: &str) -> Result<WorkTracker, ServiceError> {
        let (tracker, service) = track_work(name);
        self.add_child(service).map(|_| tracker)
    }

    /// Asks the whole tree to stop, and returns at once.
    pub fn request_stop(&self) {
        self.root().request_stop();
    }

    /// Whether this service has been asked to stop.
    pub fn is_stopping(&self) -> bool {
        self.0.node.is_stopping()
    }

    /// Fails this service, which stops the tree or makes a supervisor rebuild it. Once the service
    /// has stopped, the error is only logged.
    #[doc(alias = "noteFailure")]
    pub fn fail(&self, error: impl Into<anyhow::Error>) {
        self.0.node.fail(Phase::Run, error.into());
    }

    /// A token that fires as soon as this service is asked to stop.
    pub fn stop_token(&self) -> StopToken {
        self.token(false)
    }

    fn token(&self, late: bool) -> StopToken {
        let mut record = self.0.node.record.lock();
        let fired = if late { record.life >= Life::Stopping } else { self.is_stopping() };
        let extras = record.extras();
        let slot = if late { &mut extras.late_token } else { &mut extras.token };
        let token = slot.get_or_insert_with(|| StopToken::new(self.0.node.runtime()));
        if fired {
            token.fire();
        }
        token.clone()
    }

    /// Spawns a named thread whose token fires as soon as this service is asked to stop.
    ///
    /// The thread is joined after the `stop` hook. Its error or panic fails the service, except a
    /// refusal during a stop: [`Stopped`](creel_core::Reason::Stopped) or [`ServiceError::Stopping`].
    /// Spawning is an error once the service has stopped.
    pub fn spawn(
        &self,
        name: impl Into<String>,
        body: impl FnOnce(StopToken) -> anyhow::Result<()> + Send + 'static,
    ) -> Result<(), ServiceError> {
        let token = self.token(false);
        threads::spawn_for(&self.0.node, name.into(), None, move || body(token))
    }

    /// As [`spawn`](Self::spawn), but the token fires only when the `stop` hook is about to run.
    /// This is for a thread that others need while they finish their work.
    pub fn spawn_late(
        &self,
        name: impl Into<String>,
        body: impl FnOnce(StopToken) -> anyhow::Result<()> + Send + 'static,
    ) -> Result<(), ServiceError> {
        let token = self.token(true);
        threads::spawn_for(&self.0.node, name.into(), None, move || body(token))
    }

    /// Adds a check that has to pass for the tree to be [ready](ServiceHandle::readiness), until this service
    /// stops. The text of its error is shown to whoever probes.
    ///
    /// The check runs when readiness is asked for, on a [spawned](Self::spawn) thread of its own. While it
    /// takes longer than 5 ms, its last answer counts. After 2 s it counts as failed.
    pub fn add_check(
        &self,
        name: impl Into<String>,
        check: impl FnMut() -> anyhow::Result<()> + Send + 'static,
    ) -> Result<(), ServiceError> {
        let name = name.into();
        let state = Check::new(name.clone(), self.stop_token());
        let served = state.clone();
        self.spawn(name, move |_| {
            served.serve(check);
            Ok(())
        })?;
        self.0.node.record.lock().extras().checks.push(state);
        self.0.tree.take_note_of(&self.0.node);
        Ok(())
    }

    /// Names something that the service is waiting for, until the guard is dropped. It shows in the
    /// status, and in the error if a deadline passes.
    #[doc(alias = "putBlocker")]
    pub fn blocker(&self, reason: impl Into<String>) -> Blocker {
        let (reason, mut record) = (reason.into(), self.0.node.record.lock());
        let blockers = &mut record.extras().blockers;
        let number = blockers.last_key_value().map_or(0, |(last, _)| last + 1);
        blockers.insert(number, reason);
        Blocker { cx: self.clone(), number }
    }
}

/// A named reason for waiting, from [`ServiceContext::blocker`]. Dropping it withdraws the reason.
#[derive(Debug)]
#[must_use = "the blocker is withdrawn when this is dropped"]
pub struct Blocker {
    cx: ServiceContext,
    number: u64,
}

impl Drop for Blocker {
    fn drop(&mut self) {
        self.cx.0.node.record.lock().extras().blockers.remove(&self.number);
    }
}
