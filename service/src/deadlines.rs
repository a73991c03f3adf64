use std::time::Duration;

/// How long a service may take to come up, and to stop.
///
/// A service that overruns is marked failed and stopped, and the rest of the tree is still stopped.
/// The default value sets neither deadline, and so keeps the parent's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Deadlines {
    start: Option<Duration>,
    stop: Option<Duration>,
}

/// The deadlines that hold for a service: its own, or else those from above.
#[derive(Clone, Copy)]
pub(crate) struct EffectiveDeadlines {
    pub(crate) start: Duration,
    pub(crate) stop: Duration,
    /// The service has set `stop` itself.
    pub(crate) sets_stop: bool,
}

impl EffectiveDeadlines {
    pub(crate) const BY_DEFAULT: Self =
        Self { start: Duration::MAX, stop: Duration::from_secs(25), sets_stop: false };

    pub(crate) fn changed_by(self, own: Deadlines) -> Self {
        let (start, stop) = (own.start.unwrap_or(self.start), own.stop.unwrap_or(self.stop));
        Self { start, stop, sets_stop: own.stop.is_some() }
    }
}

impl Deadlines {
    /// Sets the deadline of each `init` hook, and of each `start` hook. By default there is none,
    /// until a stop is requested: from then on the hook is a step of that stop.
    #[must_use]
    pub fn start(self, start: Duration) -> Self {
        Self { start: Some(start), ..self }
    }

    /// Sets the budget for the whole stop of this service and all below it. The default is 25 s.
    ///
    /// Each step of the stop may take four fifths of what is left, so healthy hooks still run behind
    /// hung ones. With up to 20 hung steps, the stop returns within 1.2 times its budget. A budget
    /// that is set cuts a longer one below it; the default does not.
    #[must_use]
    pub fn stop(self, stop: Duration) -> Self {
        Self { stop: Some(stop), ..self }
    }
}
