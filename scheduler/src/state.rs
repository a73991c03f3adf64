use std::sync::LazyLock;

use creel_state::{Event, Table, events, states};

states! {
    /// Where a job is in its life. It ends in exactly one of the last four states, and stays there.
    #[doc(alias = "SchedulerEventState")]
    pub enum JobState {
        /// It has been made, and is not yet accepted.
        Inited,
        /// It waits in its group's queue.
        Scheduled,
        /// An attempt is under way.
        Running,
        /// An attempt has failed, and the next waits out its backoff.
        WaitForRetry,
        /// It has a result.
        Succeeded,
        /// Its last attempt returned an error or panicked.
        Failed,
        /// It was cancelled, or left undone by a stop.
        Cancelled,
        /// It queued or ran for too long.
        TimedOut,
    }
}

impl JobState {
    /// Whether this is one of the four states that a job ends in.
    #[inline]
    pub fn is_final(self) -> bool {
        self as u8 >= Self::Succeeded as u8
    }

    /// Where the table leads. It has no hooks, so a job needs no machine.
    #[inline]
    pub(crate) fn after(self, event: &JobEvent) -> Option<Self> {
        TABLE.targets(self, event.kind()).first().copied()
    }
}

pub(crate) struct Queue;
pub(crate) struct Start;
pub(crate) struct Retry;
pub(crate) struct Succeed;
pub(crate) struct Fail;
pub(crate) struct Cancel;
pub(crate) struct Expire;

events! {
    pub(crate) enum JobEvent { Queue, Start, Retry, Succeed, Fail, Cancel, Expire }
}

static TABLE: LazyLock<Table<JobState, JobEvent>> = LazyLock::new(|| {
    use JobState::*;
    Table::builder(Inited)
        .arc::<Queue>([Inited, WaitForRetry], Scheduled)
        .arc::<Start>(Scheduled, Running)
        .arc::<Retry>(Running, WaitForRetry)
        .arc::<Succeed>(Running, Succeeded)
        .arc::<Fail>(Running, Failed)
        .arc::<Cancel>([Scheduled, Running, WaitForRetry], Cancelled)
        .arc::<Expire>([Scheduled, Running], TimedOut)
        .finals([Succeeded, Failed, Cancelled, TimedOut])
        .build()
        .expect("the table of job states is sound")
});
