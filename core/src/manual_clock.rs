use crate::Time;
use crate::sync::Mutex;

/// A clock that a test moves, and that knows which time its sleepers wait for.
#[derive(Debug, Default)]
pub struct ManualClock(Mutex<State>);

#[derive(Debug, Default)]
struct State {
    now: Time,
    alarm: Option<Time>,
}

impl ManualClock {
    /// The time.
    pub fn now(&self) -> Time {
        self.0.lock().now
    }

    /// The earliest time that a thread has slept until since the clock last moved.
    pub fn alarm(&self) -> Option<Time> {
        self.0.lock().alarm
    }

    /// False if `time` has come already.
    pub(crate) fn set_alarm(&self, time: Time) -> bool {
        let mut state = self.0.lock();
        if state.now < time && time < state.alarm.unwrap_or(Time::NEVER) {
            state.alarm = Some(time);
        }
        state.now < time
    }

    pub(crate) fn advance(&self, to: Time) {
        let mut state = self.0.lock();
        *state = State { now: state.now.max(to), alarm: None };
    }
}
