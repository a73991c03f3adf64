//! What is decided under the lock and told outside it, in order.

use std::collections::BTreeMap;
use std::sync::Arc;

use creel_core::sync::Ordering::SeqCst;
use creel_core::{Cause, Facts, catch_panic, log_error, log_warn};
use smol_str::SmolStr;

use crate::group::GroupChange;
use crate::id::JobId;
use crate::job_shared::JobShared;
use crate::state::JobState;

/// How far listeners may fall behind before jobs wait for them.
pub(crate) const MAX_NOTIFICATIONS: usize = 1 << 16;

/// What a job's listener hears. Nothing follows the change to a final state.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum JobUpdate<'a> {
    /// The job has changed its state.
    State {
        /// The state it had.
        from: JobState,
        /// The state it has.
        to: JobState,
    },
    /// It has called [`set_progress`](crate::JobContext::set_progress).
    Progress(f64),
    /// It has called [`log`](crate::JobContext::log).
    Log(&'a str),
}

pub(crate) enum Notification {
    State(JobId, JobState, JobState),
    Progress(Arc<JobShared>),
    Log(JobId, String),
    Group(SmolStr, GroupChange),
    /// The job has failed without an error of its own, in this way.
    Failure(JobId, &'static str, Cause),
    /// The job's state is final: drops its closure, and calls its `on_complete`.
    Deliver(Arc<JobShared>),
}

pub(crate) type Labels = BTreeMap<String, String>;
type OnJob = dyn Fn(&JobId, JobUpdate<'_>) + Send + Sync;
type OnGroup = dyn Fn(&str, GroupChange) + Send + Sync;

#[derive(Clone, Default)]
pub(crate) struct Listeners {
    pub(crate) on_job: Option<Arc<OnJob>>,
    pub(crate) on_group: Option<Arc<OnGroup>>,
}

impl Listeners {
    /// A listener's panic is logged, and silences nobody.
    pub(crate) fn notify(&self, notification: Notification, path: &str) {
        let job =
            |id: &JobId, update: JobUpdate<'_>| self.on_job.iter().for_each(|f| f(id, update));
        let notified = catch_panic(|| match notification {
            Notification::State(id, from, to) => job(&id, JobUpdate::State { from, to }),
            Notification::Progress(shared) => {
                shared.progress_is_news.store(false, SeqCst);
                job(&shared.id, JobUpdate::Progress(shared.info().progress));
            }
            Notification::Log(id, line) => job(&id, JobUpdate::Log(&line)),
            Notification::Group(name, change) => {
                self.on_group.iter().for_each(|f| f(&name, change))
            }
            Notification::Failure(id, how, cause) => {
                log_warn!(facts = Facts { key: Some(id.to_string()), cause, ..Facts::of(path) }; "job `{id}` failed: {how}")
            }
            Notification::Deliver(shared) => {
                shared.body.drop_work();
                shared.body.call_back(&shared);
            }
        });
        if let Err(panic) = notified {
            log_error!(facts = Facts::of(path); "a listener of `{path}` {panic}");
        }
    }
}
