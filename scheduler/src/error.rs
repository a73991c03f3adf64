use creel_core::{WaitError, chain_text};

/// A job has no result.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum JobError {
    /// Its last attempt returned this error, or panicked.
    #[error("the job failed: {}", chain_text(.0))]
    Failed(#[source] anyhow::Error),
    /// It was [detached](crate::Job::detached), and its completion was dropped.
    #[error("the job's completion was dropped")]
    CompletionDropped,
    /// It was cancelled.
    #[error("the job was cancelled")]
    Cancelled,
    /// It queued or ran for too long.
    #[error("the job timed out")]
    TimedOut,
    /// A stop left it undone. Its state is [`Cancelled`](crate::JobState::Cancelled).
    #[error("the scheduler stopped with the job undone")]
    Stopped,
    /// An earlier wait has returned the outcome.
    #[error("the job's outcome has been taken")]
    Taken,
    /// The wait has failed. The job goes on.
    #[error(transparent)]
    Wait(#[from] WaitError),
}

impl JobError {
    /// The job's own error, with its chain of causes, if it [failed](Self::Failed). Otherwise this error.
    ///
    /// ```
    /// use creel::JobError;
    ///
    /// let failed = JobError::Failed(anyhow::Error::new(std::fmt::Error).context("no report"));
    /// let cause = failed.into_cause();
    /// assert!(cause.to_string() == "no report" && cause.is::<std::fmt::Error>());
    /// assert!(matches!(JobError::TimedOut.into_cause().downcast(), Ok(JobError::TimedOut)));
    /// ```
    pub fn into_cause(self) -> anyhow::Error {
        match self {
            Self::Failed(cause) => cause,
            other => other.into(),
        }
    }
}
