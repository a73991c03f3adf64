use std::fmt;

/// Where a service is in its life. It only moves forward, once a hook has finished for the service
/// and for all its children.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
pub enum ServiceState {
    /// As it was built.
    NotInited,
    /// `init` has finished.
    Inited,
    /// `start` has finished.
    Started,
    /// Final, and reachable from every other state.
    Stopped,
}

impl fmt::Display for ServiceState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}
