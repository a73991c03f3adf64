use std::time::Duration;

use creel_core::InvalidSetting;

/// The settings that every engine has.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Settings {
    /// How many callbacks may run at once, from 1 to 4,096.
    pub workers: usize,
    /// How many items the engine holds before submitters wait; at least 1.
    pub capacity: usize,
    /// How many more items the engine takes from callers that must not wait.
    pub headroom: usize,
    /// Whether a stop starts no more work.
    pub discard_on_stop: bool,
    /// How long a callback may run before a warning is logged.
    pub warn_after: Duration,
}

impl Settings {
    /// Four workers, and a warning after 5 s. The number of workers does not follow the machine, so
    /// that a simulation's seed means the same everywhere.
    pub fn new(capacity: usize, headroom: usize) -> Self {
        let warn_after = Duration::from_secs(5);
        Self { workers: 4, capacity, headroom, discard_on_stop: false, warn_after }
    }

    pub(crate) fn check(&self) -> Result<(), InvalidSetting> {
        InvalidSetting::unless((1..=4096).contains(&self.workers), "workers", "from 1 to 4,096")?;
        InvalidSetting::unless(self.capacity > 0, "capacity", "at least 1")
    }
}
