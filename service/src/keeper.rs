//! The thread that watches the runner's deadlines, times backoffs and samples busy engines. It runs
//! no user code, and sleeps without a timeout while the tree is idle.

use std::sync::Arc;
use std::time::Duration;

use creel_core::Time;

use crate::agenda::{Agenda, Running, Step};
use crate::runner::Locked;
use crate::tree::Tree;
use crate::{Failure, Overrun, Phase, ServiceState};

const SAMPLE_EVERY: Duration = Duration::from_millis(100);

impl Tree {
    pub(crate) fn keep_until_finished(self: Arc<Self>) {
        let runtime = &self.runtime;
        let mut watch = runtime.keeper.watch();
        let mut next_sample = Time::NEVER;
        loop {
            let mut agenda = self.agenda.lock();
            if agenda.finished {
                return;
            }
            let now = runtime.now();
            // The runner is not stuck while it waits for idle, so it keeps that deadline itself.
            let is_watched = |running: &Running| running.phase != Phase::Idle;
            if let Some(late) = agenda.running.take_if(|r| is_watched(r) && r.deadline <= now) {
                self.overrun(agenda, &late, now);
                continue;
            }
            self.issue_rebuilds(&mut agenda);
            let deadlines = agenda.running.iter().filter(|r| is_watched(r)).map(|r| r.deadline);
            agenda.keeper_wakes = deadlines.min().unwrap_or(Time::NEVER);
            let wake = agenda.keeper_wakes.min(agenda.rebuilds.next_time());
            let engines = (next_sample <= now).then(|| agenda.engines.clone());
            drop(agenda);
            if let Some(engines) = engines {
                runtime.sample(|| engines.iter().filter(|engine| engine.sample()).count() > 0);
                next_sample = Time::NEVER;
            }
            if runtime.is_busy() {
                next_sample = next_sample.min(now + SAMPLE_EVERY);
            }
            watch.sleep(runtime.instant(wake.min(next_sample)));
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
        agenda.fail(node, &failure);
        match late.phase {
            Phase::Stop => node.end(&mut agenda, now),
            Phase::Listener => {}
            _ => agenda.set_state(node, ServiceState::Stopped, now),
        }
        agenda.runner += 1;
        let number = agenda.runner;
        drop(agenda);
        log::error!("{failure}");
        let hired = self.hire_runner(&mut self.staff.lock(), number);
        if let Err(error) = hired {
            log::error!("{error}; the rest of the tree is stopped without deadlines");
            self.request_stop(&node.root(), false);
            self.run(number);
        }
    }
}
