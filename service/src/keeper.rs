//! The thread that watches the runner's deadlines, times backoffs and samples busy engines. It runs
//! no user code, and sleeps without a timeout while the tree is idle.

use std::sync::Arc;
use std::time::Duration;

use creel_core::{Duty, Role, Time, log_error};

use crate::agenda::{Agenda, Running, Step};
use crate::runner::Locked;
use crate::tree::{StopRequest, Tree};
use crate::{Failure, Overrun, Phase, ServiceState};

const SAMPLE_EVERY: Duration = Duration::from_millis(25);

impl Tree {
    pub(crate) fn keep_until_finished(self: Arc<Self>) {
        let runtime = &self.runtime;
        let _role = Role { runtime: runtime.clone(), owner: None, duty: Duty::Watchdog }.enter();
        let mut watch = runtime.keeper.watch();
        let mut next_sample = Time::NEVER;
        loop {
            let mut agenda = self.agenda.lock();
            if agenda.finished {
                return;
            }
            let now = runtime.deadline_now();
            if let Some(late) = agenda.running.take_if(|running| running.deadline <= now) {
                self.overrun(agenda, &late, now);
                continue;
            }
            self.issue_rebuilds(&mut agenda);
            let deadline = agenda.running.as_ref().map_or(Time::NEVER, |running| running.deadline);
            agenda.keeper_wakes = deadline;
            let (now, next_rebuild) = (runtime.now(), agenda.rebuilds.next_time());
            let engines = (next_sample <= now).then(|| agenda.engines.clone());
            drop(agenda);
            if let Some(engines) = engines {
                let engines = engines.iter().filter_map(|node| node.engine());
                runtime.sample(|| engines.filter(|engine| engine.sample()).count() > 0);
                next_sample = Time::NEVER;
            }
            if runtime.is_busy() {
                next_sample = next_sample.min(now + SAMPLE_EVERY);
            }
            let wakes = [
                runtime.deadline_instant(deadline),
                runtime.instant(next_rebuild.min(next_sample)),
            ];
            watch.sleep(wakes.into_iter().flatten().min());
        }
    }

    pub(crate) fn issue_rebuilds(&self, agenda: &mut Agenda) {
        while let Some((_, supervisor)) = agenda.rebuilds.pop_due(self.runtime.now()) {
            agenda.issue(&supervisor, Step::Rebuild);
        }
    }

    /// Fails the service whose hook is stuck, and puts a new runner on the rest of the agenda.
    fn overrun(self: &Arc<Self>, mut agenda: Locked<'_>, late: &Running, now: Time) {
        let node = &late.node;
        let overrun = Overrun { deadline: late.allowed, blockers: node.blockers(true) };
        let failure = Failure::new(node.path(), late.phase, overrun.into());
        node.charge(late.since, now);
        agenda.fail(node, &failure);
        match late.phase {
            Phase::Stop => node.end(&mut agenda, now),
            Phase::Handover | Phase::Listener => {}
            _ => agenda.set_state(node, ServiceState::Stopped, now),
        }
        agenda.runner += 1;
        let number = agenda.runner;
        // Queued before the new runner can finish the stop, which waits for the queue.
        log_error!("{failure}");
        drop(agenda);
        let hired = self.hire_runner(&mut self.staff.lock(), number);
        if let Err(error) = hired {
            log_error!("{error}; the rest of the tree is stopped without deadlines");
            self.request_stop(&node.root(), StopRequest::default());
            self.run(number);
        }
    }
}
