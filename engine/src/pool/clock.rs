use std::sync::Arc;
use std::time::Duration;

use creel_core::Time;

use crate::life::{Life, Stage};

/// Of work that comes thick and fast, one item in this many gets an exact time.
const STAMP_EVERY: u64 = 32;
/// Work that comes this long after the last exact time gets one too.
const PAUSE: Duration = Duration::from_millis(1);

/// The engine's time. Reading the clock costs as much as a small task, so plans ask for no more
/// than they need.
#[derive(Debug)]
pub struct Clock {
    life: Arc<Life>,
    latest: Time,
    /// The clock has been read since the last sample.
    pub(super) is_fresh: bool,
    items: u64,
    pause_from: Time,
}

impl Clock {
    pub(super) fn new(life: Arc<Life>) -> Self {
        Self { life, latest: Time::ZERO, is_fresh: false, items: 0, pause_from: Time::ZERO }
    }

    /// Reads the clock.
    #[inline]
    pub fn now(&mut self) -> Time {
        (self.latest, self.is_fresh) = (self.life.now(), true);
        self.latest
    }

    /// The last reading, however old.
    #[inline]
    pub fn latest(&self) -> Time {
        self.latest
    }

    /// A reading that is no older than the period of samples. A simulation takes no samples.
    #[inline]
    pub fn recent(&mut self) -> Time {
        let Some(runtime) = self.life.identity.runtime() else { return self.latest };
        if self.is_fresh && runtime.is_busy() && runtime.simulator().is_none() {
            return self.latest;
        }
        // Only a sample clears `is_fresh`, and an engine whose work cannot start gets no samples.
        runtime.note_busy();
        self.now()
    }

    /// Reads the clock if the next item is one of those whose wait is timed.
    #[inline]
    pub fn now_if_sampled(&mut self) -> Option<Time> {
        self.items += 1;
        let after_pause = !self.is_fresh || self.latest >= self.pause_from;
        (after_pause || self.items.is_multiple_of(STAMP_EVERY)).then(|| {
            self.pause_from = self.now() + PAUSE;
            self.latest
        })
    }

    /// Whether `time` has come.
    #[inline]
    pub fn has_reached(&mut self, time: Time) -> bool {
        time <= self.latest || (time != Time::NEVER && time <= self.now())
    }

    /// Whether the engine's service has been asked to stop.
    pub fn is_stopping(&self) -> bool {
        self.life.is_stopping()
    }

    /// How far the engine's stop has come.
    #[inline]
    pub fn stage(&self) -> Stage {
        self.life.stage()
    }
}
