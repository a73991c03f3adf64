use std::collections::VecDeque;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use creel_core::{InvalidSetting, RetryPolicy, Time, contain, log_warn};

use crate::node::{Node, Origin};
use crate::runner::{InCharge, Locked, Turn};
use crate::{BudgetSpent, Failure, Phase, Service, ServiceContext, ServiceError};

type Factory = Box<dyn FnMut() -> Box<dyn Service> + Send>;

/// A service with one child, which it rebuilds after a failure.
///
/// The failed child is stopped in order, and after a backoff the factory makes the next. When the
/// budget is spent, the supervisor fails with [`BudgetSpent`]. A failure of the first child's `init`
/// or `start` goes up at once, and so does one during a stop. The child's path is below the
/// supervisor's.
///
/// A rebuilt child is a new value: handles to an engine in the old one stay stopped. Keep engines
/// that others use outside the supervisor, and have the factory clone their handles. Handlers and
/// timers that the child adds to such an engine outlive it, unless its `stop` removes them.
///
/// ```
/// # use std::time::Duration;
/// # use creel_service::{CompositeService, ServiceHandle, Supervisor};
/// let supervisor = Supervisor::new("net", || CompositeService::new("listener"))
///     .budget(3, Duration::from_secs(60));
/// let tree = ServiceHandle::new(supervisor);
/// tree.init()?;
/// tree.start()?;
/// assert!(tree.find("net/listener").is_some());
/// # anyhow::Ok(())
/// ```
pub struct Supervisor {
    name: String,
    supervision: Option<Supervision>,
}

pub(crate) struct Supervision {
    /// Taken out while it is called.
    factory: Option<Factory>,
    backoff: RetryPolicy,
    restarts: u32,
    window: Duration,
    /// The failures within the window.
    failures: VecDeque<Time>,
    /// The failed child's error, kept so that its destructor runs in a step that has a deadline.
    last: Option<Failure>,
}

impl Supervisor {
    /// Supervises what `factory` makes. It is first called at `init`.
    pub fn new<S: Service>(
        name: impl Into<String>,
        mut factory: impl FnMut() -> S + Send + 'static,
    ) -> Self {
        let supervision = Supervision {
            factory: Some(Box::new(move || factory().boxed())),
            backoff: RetryPolicy::default(),
            restarts: 5,
            window: Duration::from_secs(60),
            failures: VecDeque::new(),
            last: None,
        };
        Self { name: name.into(), supervision: Some(supervision) }
    }

    /// Waits `first` before a restart, doubled for each other failure in the window, up to `cap`.
    /// The defaults are 100 ms and 30 s.
    #[must_use]
    pub fn backoff(mut self, first: Duration, cap: Duration) -> Self {
        self.supervision.iter_mut().for_each(|s| s.backoff = RetryPolicy::backoff(first, cap));
        self
    }

    /// Allows this many restarts within any `window`. The default is 5 in 60 s.
    #[must_use]
    pub fn budget(mut self, restarts: u32, window: Duration) -> Self {
        self.supervision.iter_mut().for_each(|s| (s.restarts, s.window) = (restarts, window));
        self
    }
}

impl Service for Supervisor {
    fn name(&self) -> &str {
        &self.name
    }

    fn init(&mut self, cx: &ServiceContext) -> anyhow::Result<()> {
        let has_window = self.supervision.iter().all(|s| !s.window.is_zero());
        InvalidSetting::unless(has_window, "budget", "given a window longer than zero")?;
        cx.0.life.lock().extras().supervision = self.supervision.take();
        build_child(&cx.0, Origin::Built)
    }
}

fn build_child(supervisor: &Arc<Node>, origin: Origin) -> anyhow::Result<()> {
    let swap = |factory: &mut Option<Factory>| {
        let mut life = supervisor.life.lock();
        life.extras().supervision.iter_mut().for_each(|s| std::mem::swap(&mut s.factory, factory));
    };
    let last = supervisor.life.lock().extras().supervision.as_mut().and_then(|s| s.last.take());
    drop(last);
    let mut factory = None;
    swap(&mut factory);
    let child = contain(|| factory.as_mut().map(|make| make()));
    swap(&mut factory);
    match child?.map(|child| supervisor.tree.add_child(supervisor, child, origin)) {
        None | Some(Ok(_) | Err(ServiceError::Stopping { .. })) => Ok(()),
        Some(Err(error)) => Err(error.into()),
    }
}

impl Supervision {
    /// How long to wait before the next child, after a failure at `now`.
    fn after_failure(&mut self, last: Failure, now: Time) -> Result<Duration, BudgetSpent> {
        let (restarts, window) = (self.restarts, self.window);
        while self.failures.pop_front_if(|failed| now - *failed >= window).is_some() {}
        self.failures.push_back(now);
        let failures = self.failures.len().try_into().unwrap_or(u32::MAX);
        self.backoff.max_retries(restarts).delay(failures).ok_or(BudgetSpent {
            restarts,
            window,
            last,
        })
    }
}

impl<'a> Turn<'a> {
    /// This turn's node has left `parent`. If it failed under a supervisor, it is replaced.
    pub(crate) fn supervise(&self, mut agenda: Locked<'a>, parent: &Arc<Node>) {
        let Some(failure) = self.node.failure() else { return };
        let supervised = {
            let life = self.node.life.lock();
            life.origin != Origin::Added && !life.watched
        };
        let mut life = parent.life.lock();
        let Some(supervision) = life.extras().supervision.as_mut().filter(|_| supervised) else {
            return;
        };
        supervision.last.get_or_insert_with(|| failure.clone());
        if parent.is_stopping() {
            return;
        }
        let now = self.tree.runtime.now();
        let verdict = supervision.after_failure(failure, now);
        drop(life);
        match verdict {
            Ok(backoff) => {
                agenda.rebuilds.insert(now + backoff, parent.clone());
                drop(agenda);
                self.tree.runtime.keeper.notify();
                log_warn!("`{}` is rebuilt in {backoff:?}", self.node.path());
            }
            Err(spent) => {
                drop(agenda);
                self.tree.fail(parent, Phase::Run, spent.into());
            }
        }
    }

    pub(crate) fn rebuild(&self, agenda: Locked<'a>) -> InCharge {
        if self.node.is_stopping() {
            return Some(());
        }
        self.call(agenda, Phase::Start, || build_child(self.node, Origin::Rebuilt)).map(drop)
    }
}

impl fmt::Debug for Supervisor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Supervisor").field("name", &self.name).finish_non_exhaustive()
    }
}
