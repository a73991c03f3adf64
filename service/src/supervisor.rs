use std::time::Duration;

use creel_core::{InvalidSetting, RetryPolicy};
use derive_where::derive_where;

use crate::context::ServiceContext;
use crate::error::ServiceError;
use crate::node::Origin;
use crate::service::Service;
use crate::supervision::{RestartRules, Supervision};

/// A service with one child, which it rebuilds after a failure.
///
/// The failed child is stopped in order, and after a backoff the factory makes the next. When the
/// budget is spent, the supervisor fails with [`BudgetSpent`](crate::BudgetSpent). A failure of the first child's `init`
/// or `start` goes up at once, and so does one during a stop. The child's path is below the
/// supervisor's.
///
/// A rebuilt child is a new value: handles to an engine in the old one stay stopped. Keep engines
/// that others use outside the supervisor, and have the factory clone their handles. Handlers and
/// timers that the child adds to such an engine outlive it, unless its `stop` removes them.
///
/// ```
/// use std::time::Duration;
///
/// use creel::{CompositeService, ServiceHandle, Supervisor};
///
/// let supervisor = Supervisor::new("net", || CompositeService::new("listener"))
///     .budget(3, Duration::from_secs(60));
/// let tree = ServiceHandle::new(supervisor);
/// tree.init()?;
/// tree.start()?;
/// assert!(tree.find("net/listener").is_some());
/// # anyhow::Ok(())
/// ```
#[derive_where(Debug)]
pub struct Supervisor {
    name: String,
    rules: RestartRules,
    /// Moves into the tree at `init`.
    #[derive_where(skip)]
    factory: Option<Box<dyn FnMut() -> Box<dyn Service> + Send>>,
}

impl Supervisor {
    /// Supervises what `factory` makes. It is first called at `init`.
    pub fn new<S: Service>(
        name: impl Into<String>,
        mut factory: impl FnMut() -> S + Send + 'static,
    ) -> Self {
        let (backoff, window) = (RetryPolicy::default(), Duration::from_secs(60));
        let rules = RestartRules { backoff, restarts: 5, window };
        Self { name: name.into(), rules, factory: Some(Box::new(move || Box::new(factory()))) }
    }

    /// Waits `first` before a restart, doubled for each other failure in the window, up to `cap`.
    /// The defaults are 100 ms and 30 s.
    #[must_use]
    pub fn backoff(mut self, first: Duration, cap: Duration) -> Self {
        self.rules.backoff = RetryPolicy::backoff(first, cap);
        self
    }

    /// Allows this many restarts within any `window`. The default is 5 in 60 s.
    #[must_use]
    pub fn budget(mut self, restarts: u32, window: Duration) -> Self {
        (self.rules.restarts, self.rules.window) = (restarts, window);
        self
    }
}

impl Service for Supervisor {
    fn name(&self) -> &str {
        &self.name
    }

    fn init(&mut self, cx: &ServiceContext) -> anyhow::Result<()> {
        let has_window = !self.rules.window.is_zero();
        InvalidSetting::unless(has_window, "budget", "given a window longer than zero")?;
        let (Some(mut factory), supervisor) = (self.factory.take(), cx.handle()) else {
            return Ok(());
        };
        let mut build = move |origin| match supervisor.add_node(factory(), origin) {
            Ok(_) | Err(ServiceError::Stopping { .. }) => Ok(()),
            Err(error) => Err(error.into()),
        };
        let built = creel_core::catch(|| build(Origin::FirstBuilt));
        let supervision = Supervision::new(self.rules, Box::new(move || build(Origin::Rebuilt)));
        cx.0.node.record.lock().extras().supervision = Some(supervision);
        built
    }
}
