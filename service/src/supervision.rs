//! A supervisor's rules, and its memory of failures.

use std::collections::VecDeque;
use std::time::Duration;

use creel_core::{RetryPolicy, Time};

use crate::error::{BudgetSpent, Failure};

/// Makes the next child, and adds it to the supervisor.
pub(crate) type Rebuild = Box<dyn FnMut() -> anyhow::Result<()> + Send>;

/// When a failed child is rebuilt.
#[derive(Clone, Copy, Debug)]
pub(crate) struct RestartRules {
    pub(crate) backoff: RetryPolicy,
    pub(crate) restarts: u32,
    pub(crate) window: Duration,
}

pub(crate) struct Supervision {
    rules: RestartRules,
    /// Taken out while it is called.
    pub(crate) rebuild: Option<Rebuild>,
    /// The failures within the window.
    failures: VecDeque<Time>,
    /// The failed child's error, kept so that its destructor runs in a step that has a deadline.
    pub(crate) last_failure: Option<Failure>,
}

impl Supervision {
    pub(crate) fn new(rules: RestartRules, rebuild: Rebuild) -> Self {
        Self { rules, rebuild: Some(rebuild), failures: VecDeque::new(), last_failure: None }
    }

    /// How long to wait before the next child, after a failure at `now`.
    pub(crate) fn after_failure(
        &mut self,
        last: Failure,
        now: Time,
    ) -> Result<Duration, BudgetSpent> {
        let RestartRules { backoff, restarts, window } = self.rules;
        while self.failures.pop_front_if(|failed| now - *failed >= window).is_some() {}
        self.failures.push_back(now);
        let failures = self.failures.len().try_into().unwrap_or(u32::MAX);
        backoff.max_retries(restarts).delay(failures).ok_or(BudgetSpent { restarts, window, last })
    }
}
