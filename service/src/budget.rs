//! The time that a stop has, and the share of it that each step gets.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use creel_core::Time;
use creel_core::sync::BriefMutex;

/// The time for the stop of one service and all below it. A step is charged to its service's budget
/// and to those above.
#[derive(Debug)]
pub(crate) struct Budget {
    total: Duration,
    /// The service has set none, so this budget does not bind a longer one below it.
    is_default: bool,
    /// Set late if the subtree was stopping before its ancestor was.
    parent: OnceLock<Arc<Budget>>,
    account: BriefMutex<Account>,
}

#[derive(Debug)]
struct Account {
    spent: Duration,
    /// Engines are waited for together, and that time is charged only once.
    charged_until: Time,
    /// The share of the current wait for idle, and what `spent` will be when that is used up.
    wait: (Duration, Duration),
}

/// The share of the next step: four fifths of what is left, so that later steps have time too.
///
/// Once that has run out, a step still gets 0.8% of the total, which keeps 20 hung steps within 1.2
/// times the total. Beyond those the share shrinks again, to 1 ms in 25 s.
fn share(total: Duration, spent: Duration) -> Duration {
    let most = total.saturating_sub(spent) / 5 * 4;
    if spent <= total / 2 {
        return most;
    }
    let reserve = total.saturating_add(total / 5).saturating_sub(spent);
    let least = (total / 125).min(reserve / 4).max(total / 25_000);
    most.max(least)
}

impl Budget {
    pub(crate) fn new(total: Duration, is_default: bool, now: Time) -> Arc<Self> {
        let first = share(total, Duration::ZERO);
        let account = Account { spent: Duration::ZERO, charged_until: now, wait: (first, first) };
        Arc::new(Self {
            total,
            is_default,
            parent: OnceLock::new(),
            account: BriefMutex::new(account),
        })
    }

    pub(crate) fn set_parent(&self, parent: &Arc<Budget>) {
        self.parent.get_or_init(|| parent.clone());
    }

    /// This budget, and those above that bind it.
    fn chain(&self) -> impl Iterator<Item = &Budget> {
        let mut longest_set = Duration::ZERO;
        let all = std::iter::successors(Some(self), |budget| budget.parent.get().map(|up| &**up));
        all.filter(move |budget| {
            if !budget.is_default {
                longest_set = longest_set.max(budget.total);
            }
            !budget.is_default || longest_set <= budget.total
        })
    }

    /// What is left of the budget.
    pub(crate) fn left(&self) -> Duration {
        let left = |budget: &Budget| budget.total.saturating_sub(budget.account.lock().spent);
        self.chain().map(left).min().unwrap_or_default()
    }

    /// How long the next step may take.
    pub(crate) fn next_share(&self) -> Duration {
        let shares = self.chain().map(|budget| share(budget.total, budget.account.lock().spent));
        shares.min().unwrap_or_default()
    }

    pub(crate) fn charge(&self, from: Time, to: Time) {
        for budget in self.chain() {
            let mut account = budget.account.lock();
            account.spent = account.spent.saturating_add(to - from.max(account.charged_until));
            account.charged_until = account.charged_until.max(to);
        }
    }

    /// Sets the next step's share aside for a wait for idle, which is charged bit by bit.
    pub(crate) fn begin_wait(&self) {
        for budget in self.chain() {
            let mut account = budget.account.lock();
            let share = share(budget.total, account.spent);
            account.wait = (share, account.spent.saturating_add(share));
        }
    }

    /// What is left of the wait's share, and the whole share.
    pub(crate) fn wait_left(&self) -> (Duration, Duration) {
        let left = |budget: &Budget| {
            let Account { spent, wait: (share, ends), .. } = *budget.account.lock();
            (ends.saturating_sub(spent), share)
        };
        self.chain().map(left).min().unwrap_or_default()
    }
}
