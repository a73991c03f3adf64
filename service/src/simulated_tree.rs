//! What stands in for the tree's runners and its watchdog in a simulation. It calls the same code as those threads.

use creel_core::{Actor, Duty, Role, Time};

use crate::runner::{self, StepOutcome};
use crate::tree::Tree;
use crate::watchdog::look_at_steps;

impl Actor for Tree {
    fn may_have_work(&self) -> bool {
        let agenda = self.agenda.lock();
        !agenda.operations.is_empty() || agenda.rebuilds.next_time() <= self.runtime.now()
    }

    /// The seed picks among the operations that are ready. Each step has a runner of its own.
    fn step(&self, pick: u64) -> bool {
        let (now, mut agenda) = (self.runtime.now(), self.agenda.lock());
        let _role = Role::new(&self.runtime, None, Duty::Hooks(0)).enter();
        agenda.issue_due_rebuilds(now);
        agenda.next_look = Time::NEVER;
        let (_, next_warning) = look_at_steps(&mut agenda, now);
        if agenda.operations.runner_count() > 0 {
            agenda.next_look = agenda.watchdog_wakes.min(now + next_warning);
        }
        let ready = agenda.operations.ready_count();
        for tried in 0..ready {
            // Those that have been tried are put back at the front.
            let place = tried + (pick % (ready - tried) as u64) as usize;
            let runner = agenda.operations.add_runner();
            let operation =
                agenda.operations.take(runner, place).expect("the place is among the ready");
            let outcome = runner::step(self, agenda, runner, operation);
            agenda = self.agenda.lock();
            agenda.operations.remove_runner(runner);
            let StepOutcome::NothingUntil(time) = outcome else { return true };
            agenda.next_look = agenda.next_look.min(time);
        }
        false
    }

    fn next_time(&self) -> Time {
        let agenda = self.agenda.lock();
        let next_look = if agenda.operations.is_empty() { Time::NEVER } else { agenda.next_look };
        agenda.rebuilds.next_time().min(next_look)
    }

    fn engine_path(&self) -> Option<&str> {
        None
    }
}
