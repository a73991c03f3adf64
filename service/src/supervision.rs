//! A supervisor's rules, and its memory of failures.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use creel_core::{DeadlineKey, RetryPolicy, Runtime, Tenancy, Time};
use creel_engine::EngineStatus;

use crate::error::{BudgetSpent, Failure};

/// How many paths a supervisor keeps the counters of.
const MAX_REPLACED_ENGINES: usize = 1_000;

/// When a failed child is rebuilt.
#[derive(Clone, Copy, Debug)]
pub(crate) struct RestartRules {
    pub(crate) backoff: RetryPolicy,
    pub(crate) restarts: u32,
    pub(crate) window: Duration,
    /// A child that stays up this long makes the supervisor forget earlier failures.
    pub(crate) recovers_after: Duration,
}

impl Default for RestartRules {
    /// The backoffs add up to between three and six minutes.
    fn default() -> Self {
        let (window, recovers_after) = (Duration::from_secs(3600), Duration::from_secs(60));
        Self { backoff: RetryPolicy::default(), restarts: 20, window, recovers_after }
    }
}

/// The failure of the last child.
#[derive(Clone)]
pub(crate) enum LastFailure {
    /// Kept whole until the rebuild, so that its destructor runs in a step that has a deadline.
    Whole(Failure),
    Text(String),
}

impl LastFailure {
    /// This runs user code.
    pub(crate) fn to_text(&self) -> String {
        match self {
            Self::Whole(failure) => failure.to_string(),
            Self::Text(text) => text.clone(),
        }
    }
}

#[derive(Default)]
pub(crate) struct Supervision {
    pub(crate) rules: RestartRules,
    /// The supervisor has a `Switch`.
    pub(crate) is_standby: bool,
    /// False while it is switched off, and once its child has been removed.
    pub(crate) wants_child: bool,
    /// The rebuild that is planned.
    pub(crate) next_try: Option<DeadlineKey>,
    pub(crate) restarts: u64,
    pub(crate) last_failure: Option<LastFailure>,
    /// Why a switch on did not bring a child up. Those who wait for that share it.
    pub(crate) start_failure: Arc<OnceLock<Failure>>,
    /// The engines that hold work for the next child, by their numbers.
    pub(crate) holding: BTreeMap<u64, Arc<dyn Tenancy>>,
    /// The sums of the engines that have been replaced, by path.
    pub(crate) replaced_engines: BTreeMap<String, EngineStatus>,
    /// The failures within the window.
    pub(crate) failures: VecDeque<Time>,
}

impl Supervision {
    /// How long to wait before the next child, after one that was up for `uptime` has failed.
    pub(crate) fn after_failure(
        &mut self,
        last: Failure,
        uptime: Duration,
        runtime: &Runtime,
    ) -> Result<Duration, BudgetSpent> {
        let now = runtime.now();
        let RestartRules { backoff, restarts, window, recovers_after } = self.rules;
        let is_forgotten = |failed: &mut Time| now - *failed >= window || uptime >= recovers_after;
        while self.failures.pop_front_if(is_forgotten).is_some() {}
        self.failures.push_back(now);
        let failures = self.failures.len().try_into().unwrap_or(u32::MAX);
        backoff
            .max_retries(restarts)
            .backoff_after(failures, None, || runtime.random())
            .ok_or(BudgetSpent { restarts, window, last })
    }

    pub(crate) fn add_replaced_engine(&mut self, path: String, status: &EngineStatus) {
        if self.replaced_engines.len() < MAX_REPLACED_ENGINES
            || self.replaced_engines.contains_key(&path)
        {
            self.replaced_engines.entry(path).or_default().absorb(status);
        }
    }
}
