use std::sync::Arc;
use std::time::Duration;
use std::{error, fmt};

use creel_core::{WaitError, chain_text, dispose_or_log};
use scopeguard::ScopeGuard;

use crate::state::ServiceState;

/// Bounds the recursion of every walk, and the length of paths.
pub(crate) const MAX_DEPTH: u8 = 128;
/// How many later failures of running services one failure keeps. All are logged.
const MAX_LATER: usize = 100;

/// A call on a service did not do what it was asked to.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ServiceError {
    /// The service, or one below it, failed.
    #[error(transparent)]
    Failed(#[from] Failure),
    /// The life cycle does not allow the call. Nothing has changed.
    #[error("`{path}` cannot go from {from} to {to}")]
    #[doc(alias = "ServiceStateException")]
    IllegalTransition {
        /// The service.
        path: String,
        /// Its state.
        from: ServiceState,
        /// The state that was asked for.
        to: ServiceState,
    },
    /// The call came too late, or was cut short, because the service is stopping.
    #[error("`{path}` is stopping or has stopped")]
    Stopping {
        /// The service.
        path: String,
    },
    /// A service asked for a [`Provided`](crate::Provided) value that is not there.
    #[error(
        "`{path}` needs a `{value_type}` from `{provider}`, which has not set it yet or has stopped"
    )]
    NotProvided {
        /// The service that asked.
        path: String,
        /// The name of the service that provides it.
        provider: String,
        /// The value's type.
        value_type: &'static str,
    },
    /// New settings could not be loaded, or a subscriber has refused them. The old ones still hold.
    #[error("`{}` keeps its settings: {}", .0.path(), chain_text(.0.cause()))]
    ReloadRefused(#[source] Failure),
    /// A child cannot be added.
    #[error(transparent)]
    InvalidChild(#[from] InvalidChild),
    /// A thread could not be spawned.
    #[error("cannot spawn thread `{thread}`: {cause}")]
    Spawn {
        /// The thread's name.
        thread: String,
        /// The system's error.
        cause: Arc<std::io::Error>,
    },
    /// The call could not wait, or its timeout passed.
    #[error(transparent)]
    Wait(#[from] WaitError),
}

impl ServiceError {
    /// The failure, if this is [`ServiceError::Failed`].
    pub fn failure(&self) -> Option<&Failure> {
        match self {
            Self::Failed(failure) => Some(failure),
            _ => None,
        }
    }
}

/// What a service was doing when it failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Phase {
    /// Its `init` hook.
    Init,
    /// Its `start` hook.
    Start,
    /// Its work: a thread, a handler or a worker failed.
    Run,
    /// Loading, checking or applying new settings.
    Reload,
    /// Its `drain` hook.
    Drain,
    /// Waiting for engines to finish accepted work.
    Idle,
    /// Giving an engine's unfinished work to `on_unfinished`.
    Handover,
    /// Its `stop` hook, or joining its threads.
    Stop,
    /// Telling a listener of its new state.
    Listener,
}

impl fmt::Display for Phase {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Phase::Init => "init",
            Phase::Start => "start",
            Phase::Run => "its work",
            Phase::Reload => "reload",
            Phase::Drain => "drain",
            Phase::Idle => "the wait for idle",
            Phase::Handover => "the hand-over of unfinished work",
            Phase::Stop => "stop",
            Phase::Listener => "a listener",
        })
    }
}

/// The first failure in a tree, with those that followed it. It prints all their causes.
#[derive(Clone)]
pub struct Failure {
    path: Arc<str>,
    phase: Phase,
    cause: Arc<StoredError>,
    later: Vec<Failure>,
}

/// A user's error. Any thread may be the last to hold it.
type StoredError = ScopeGuard<anyhow::Error, fn(anyhow::Error)>;

impl Failure {
    pub(crate) fn new(path: String, phase: Phase, cause: anyhow::Error) -> Self {
        let cause = Arc::new(StoredError::with_strategy(cause, dispose_or_log));
        Self { path: path.into(), phase, cause, later: Vec::new() }
    }

    pub(crate) fn attach(&mut self, later: &Failure) {
        // Failures in hooks are bounded by the size of the tree; those in handlers by nothing.
        if later.phase != Phase::Run || self.later.len() < MAX_LATER {
            self.later.push(later.clone());
        }
    }

    /// The path of the service that failed, such as `master/rpc/listener`.
    pub fn path(&self) -> &str {
        &self.path
    }

    /// What it was doing.
    pub fn phase(&self) -> Phase {
        self.phase
    }

    /// The error, to downcast or to walk the chain of.
    pub fn cause(&self) -> &anyhow::Error {
        &self.cause
    }

    /// The failures that followed this one, in order. Of those in [`Phase::Run`], 100 are kept.
    pub fn later(&self) -> &[Failure] {
        &self.later
    }

    /// The first cause of type `E`, in this failure, a later one, or one that a supervisor gave up on.
    pub fn find<'a, E: error::Error + Send + Sync + 'static>(&'a self) -> Option<&'a E> {
        std::iter::once(self).chain(&self.later).find_map(|failure| {
            let cause = failure.cause();
            let nested = |link: &'a (dyn error::Error + 'static)| {
                link.downcast_ref().or_else(|| link.downcast_ref::<Failure>()?.find())
            };
            cause.downcast_ref().or_else(|| cause.chain().find_map(nested))
        })
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "`{}` failed in {}: {}", self.path, self.phase, chain_text(self.cause()))?;
        self.later.iter().try_for_each(|later| write!(f, "\nthen {later}"))
    }
}

impl fmt::Debug for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl error::Error for Failure {
    fn source(&self) -> Option<&(dyn error::Error + 'static)> {
        Some(self.cause().as_ref())
    }
}

/// A service cannot join the tree.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum InvalidChild {
    /// This name is empty, or holds a `/` or a control character.
    #[error("{0:?} is not a service name: it must not be empty, or hold `/` or control characters")]
    Name(String),
    /// There already is a service at this path.
    #[error("there already is a service at `{0}`")]
    Duplicate(String),
    /// The service with this name would be more than 128 levels deep.
    #[error("`{0}` would make the tree more than {MAX_DEPTH} levels deep")]
    TooDeep(String),
}

/// The cause of a failure: a deadline passed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub struct Overrun {
    /// The time that the step had: in a stop, its share of the [budget](crate::Deadlines::stop).
    pub deadline: Duration,
    /// What the service was waiting for: its blockers, its threads and its running callbacks.
    pub blockers: Vec<String>,
}

impl fmt::Display for Overrun {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "not done after {:?}", self.deadline)?;
        self.blockers.iter().try_for_each(|blocker| write!(f, "; blocked by {blocker}"))
    }
}

/// The cause of a failure: a supervised child has failed too often.
#[derive(Clone, Debug, thiserror::Error)]
#[error("gave up after {restarts} restarts within {window:?}")]
#[non_exhaustive]
pub struct BudgetSpent {
    /// How many restarts the budget allowed.
    pub restarts: u32,
    /// The budget's window.
    pub window: Duration,
    /// The child's last failure.
    #[source]
    pub last: Failure,
}
