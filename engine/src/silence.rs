//! When a key's silence means that it is dead. Routers and the liveliness monitor share these rules.

use std::time::Duration;

use creel_core::Time;

/// A watcher wakes at least so many times in its shortest interval, which is how it notices a pause.
const LOOKS: u32 = 4;
const SHORTEST_SLEEP: Duration = Duration::from_millis(10);

/// An engine's time at one moment.
#[derive(Clone, Copy, Debug, Default)]
pub struct Moment {
    /// The engine's clock.
    pub now: Time,
    /// That clock without the pauses in which the process was frozen or starved.
    pub awake: Time,
    pub(crate) is_simulated: bool,
}

/// Decides when deadlines of silence have passed.
///
/// - Deadlines are on the [awake](Moment::awake) clock, so a pause of the process counts against no key.
/// - A deadline has passed only once the queues that may hold a sign of life have caught up with it.
///   The watcher [asks](Self::ask) them, and is told through [`caught_up`](Self::caught_up).
/// - Nothing expires after [`stop`](Self::stop), since those who send signs of life stop first.
#[derive(Debug)]
pub struct Silence {
    shortest_interval: Duration,
    longest_sleep: Duration,
    last_look: Moment,
    /// Signs of life from before this time have all been heard.
    heard_until: Option<Time>,
    /// The time that the queues have been asked about, and the awake time at which to stop waiting
    /// for their answer.
    asked: Option<(Time, Time)>,
    is_stopped: bool,
}

impl Default for Silence {
    fn default() -> Self {
        let (last_look, heard_until, asked, is_stopped) = Default::default();
        let (shortest_interval, longest_sleep) = (Duration::MAX, Duration::MAX);
        Self { shortest_interval, longest_sleep, last_look, heard_until, asked, is_stopped }
    }
}

impl Silence {
    /// The deadline of a key that has been heard just now.
    #[inline]
    pub fn deadline(&mut self, moment: Moment, interval: Duration) -> Time {
        if interval < self.shortest_interval {
            (self.shortest_interval, self.longest_sleep) =
                (interval, (interval / LOOKS).max(SHORTEST_SLEEP));
        }
        self.last_look.is_simulated = moment.is_simulated;
        moment.awake + interval
    }

    /// When the watcher has to [`look`](Self::look) next, if no deadline is before `first`.
    #[inline]
    pub fn next_look(&self, first: Time) -> Time {
        let Moment { now, awake, is_simulated } = self.last_look;
        let paused = now.0.saturating_sub(awake.0);
        let on_clock = |deadline: Time| Time(deadline.0.saturating_add(paused));
        if first == Time::NEVER || self.is_stopped {
            Time::NEVER
        } else if self.has_passed(first) {
            Time::ZERO
        } else if let Some((_, gives_up)) = self.asked {
            on_clock(gives_up)
        } else if is_simulated {
            on_clock(first)
        } else {
            on_clock(first).min(now + self.longest_sleep)
        }
    }

    /// The watcher is awake.
    pub fn look(&mut self, moment: Moment) {
        self.last_look = moment;
        if let Some((asked, _)) = self.asked.filter(|&(_, gives_up)| gives_up <= moment.awake) {
            self.caught_up(asked);
        }
    }

    /// Whether a deadline had come at the last look, though a sign of life may be on its way.
    pub fn has_come(&self, deadline: Time) -> bool {
        !self.is_stopped && deadline <= self.last_look.awake
    }

    /// Whether a key with this deadline is dead.
    #[inline]
    pub fn has_passed(&self, deadline: Time) -> bool {
        !self.is_stopped && Some(deadline) <= self.heard_until
    }

    /// A deadline has come. Returns the time to ask the queues about, unless they are being asked.
    /// Their answer is awaited for `patience` at most.
    pub fn ask(&mut self, patience: Duration) -> Option<Time> {
        let awake = self.last_look.awake;
        self.asked.is_none().then(|| self.asked.insert((awake, awake + patience)).0)
    }

    /// The queues have handled all that was on its way at the time that they were asked about.
    pub fn caught_up(&mut self, asked: Time) {
        if self.asked.take_if(|(own, _)| *own == asked).is_some() {
            self.heard_until = self.heard_until.max(Some(asked));
        }
    }

    /// One more queue may hold signs of life, so the answer that is awaited no longer counts.
    pub fn ask_again(&mut self) {
        self.asked = None;
    }

    /// A stop has been requested.
    pub fn stop(&mut self) {
        self.is_stopped = true;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_deadline_that_a_pause_puts_past_the_end_of_the_clock_never_comes() {
        let mut silence = Silence::default();
        silence.look(Moment { now: Time(100), awake: Time(10), is_simulated: true });
        assert_eq!(silence.next_look(Time(20)), Time(110));
        assert_eq!(silence.next_look(Time(u64::MAX - 1)), Time::NEVER);
    }
}
