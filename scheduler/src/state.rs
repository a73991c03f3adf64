use creel_state::states;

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

    /// Where an event leads, if it has an arc from this state.
    #[inline]
    pub(crate) fn after(self, event: JobEvent) -> Option<Self> {
        use {JobEvent::*, JobState::*};
        Some(match (self, event) {
            (Inited | WaitForRetry, Queue) => Scheduled,
            (Scheduled, Start) => Running,
            (Running, Retry) => WaitForRetry,
            (Running, Succeed) => Succeeded,
            (Running, Fail) => Failed,
            (Scheduled | Running | WaitForRetry, Cancel) => Cancelled,
            (Scheduled | Running, Expire) => TimedOut,
            _ => return None,
        })
    }
}

#[derive(Clone, Copy)]
pub(crate) enum JobEvent {
    Queue,
    Start,
    Retry,
    Succeed,
    Fail,
    Cancel,
    Expire,
}
