use std::fmt::Debug;
use std::ops::Range;
use std::sync::mpsc::Sender;
use std::time::Duration;

use creel_core::{InvalidSetting, Time};

use crate::details::{Details, FoundMachine};
use crate::parts::Parts;
use crate::stats::EngineStatus;

/// What an engine's workers have left to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Load {
    /// Nothing.
    None,
    /// Accepted work, which a halted engine leaves.
    Work,
    /// Something that a halted engine still does, such as calling listeners.
    Upkeep,
}

/// What differs between the dispatcher, the pool and the work tracker: the queue and the workers' loop. The rules of
/// starting and stopping are in [`LifeCycle`](crate::LifeCycle), which calls these under no lock.
#[expect(unused_variables, reason = "the defaults are those of an engine without threads")]
pub trait Executor: Debug + Send + Sync + 'static {
    /// The shared parts.
    fn parts(&self) -> &Parts;

    /// The names of the engine's threads.
    fn threads(&self) -> Vec<String> {
        Vec::new()
    }

    /// How many of the last [`threads`](Self::threads) are spawned only to replace a stuck one.
    fn spare_threads(&self) -> usize {
        0
    }

    /// Replaces the workers that are stuck past a timeout. Returns the spare threads to spawn.
    fn replace_stuck(&self) -> Range<usize> {
        0..0
    }

    /// For a simulation: how long a worker's call may run before [`replace_stuck`](Self::replace_stuck) replaces it.
    fn stuck_after(&self, worker: usize) -> Duration {
        Duration::MAX
    }

    /// Refuses settings of the engine's own that make no sense.
    fn check(&self) -> Result<(), InvalidSetting> {
        Ok(())
    }

    /// Calls [`Life::start`](crate::Life::start), and makes ready for the threads.
    fn start(&self) -> anyhow::Result<()> {
        self.parts().life.start();
        Ok(())
    }

    /// One thread's loop. It returns at the latest when the engine has closed.
    fn work(&self, worker: usize) {}

    /// Calls `decide` while nothing can be accepted. If user code holds the engine's lock, this
    /// gives up soon without the call.
    fn with_load(&self, decide: &mut dyn FnMut(Load));

    /// The stop has come: work that is due by `horizon` is due now, and nothing is paused.
    fn drain(&self, horizon: Time) {}

    /// The stage has changed: wakes all workers.
    fn wake(&self) {}

    /// Gives the work that will not be run to the [`Handover`](crate::Handover), in order. This must
    /// not wait for a worker, which may be stuck. Unless `force` is set, it leaves the items that
    /// would overtake those in a worker's hands.
    fn hand_over(&self, force: bool) {}

    /// Drops the user's callbacks. The engine has closed, and its threads have ended.
    fn release(&self) {}

    /// The counters of the work. The life cycle adds refusals and running calls.
    fn status(&self) -> EngineStatus;

    /// What the admin page shows besides the status.
    fn details(&self) -> Details {
        Details::default()
    }

    /// Sends the machines with this id to `found`, once the engine's thread comes to it.
    fn find_machines(&self, id: &str, found: &Sender<Vec<FoundMachine>>) {}

    /// Whether one call holds up all the engine's work, so that a stuck call is the daemon's death.
    fn runs_handlers(&self) -> bool {
        false
    }

    /// Names a running call by its number.
    fn describe(&self, call: u64) -> String {
        String::new()
    }

    /// Names what holds a stop up besides the running calls, and counts the pending items. Unlike
    /// [`status`](Self::status), this does not wait for a lock that is stuck.
    fn holdups(&self) -> (Vec<String>, u64) {
        (Vec::new(), self.status().totals.pending)
    }

    /// Called regularly while the tree is busy. False once the engine needs no more such calls.
    fn sample(&self) -> bool {
        false
    }

    /// In a simulation: false if a [`step`](Self::step) would find nothing to do.
    fn is_ready(&self) -> bool {
        false
    }

    /// In a simulation, does one piece of work, as [`Actor::step`](creel_core::Actor::step) does.
    fn step(&self, worker: usize, pick: u64) -> bool {
        false
    }

    /// In a simulation, the engine's time at which it next has work.
    fn next_time(&self) -> Time {
        Time::NEVER
    }
}
