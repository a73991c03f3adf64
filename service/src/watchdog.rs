//! The thread that watches the runner's deadlines, times backoffs and samples busy engines. It runs
//! no user code, and sleeps without a timeout while the tree is idle.

use std::sync::Arc;
use std::time::Duration;

use creel_core::{Duty, Role, Time, log_error};

use crate::agenda::RunningStep;
use crate::error::{Failure, Overrun, Phase};
use crate::node::Requests;
use crate::state::ServiceState;
use crate::step_run::Locked;
use crate::tree::{Member, Tree};
use crate::{runner, threads};

const SAMPLE_EVERY: Duration = Duration::from_millis(25);

/// Sees to it that somebody works through the agenda.
pub(crate) fn ensure_threads(Member { tree, node }: &Member) {
    let mut threads = tree.threads.lock();
    if tree.runtime.simulator().is_some() || std::mem::replace(&mut threads.are_spawned, true) {
        return;
    }
    let own = tree.clone();
    let spawned = threads::spawn(tree.thread_name("watchdog"), move || watch(&own));
    let spawned = spawned.map(|watchdog| threads.watchdog = Some(watchdog));
    drop(threads);
    if let Err(error) = spawned.and_then(|()| runner::spawn(tree, 0)) {
        // The tree must stop all the same, so the caller walks it.
        node.root().fail(Phase::Init, error.into());
        runner::run(tree, 0);
    }
}

fn watch(tree: &Arc<Tree>) {
    let runtime = &tree.runtime;
    let _role = Role { runtime: runtime.clone(), owner: None, duty: Duty::Watchdog }.enter();
    let mut watch = runtime.watchdog.watch();
    let mut next_sample = Time::NEVER;
    loop {
        let mut agenda = tree.agenda.lock();
        if agenda.finished {
            return;
        }
        let now = runtime.deadline_now();
        if let Some(late) = agenda.running.take_if(|step| step.deadline <= now) {
            overrun(tree, agenda, &late, now);
            continue;
        }
        let now = runtime.now();
        agenda.issue_due_rebuilds(now);
        let deadline = agenda.running.as_ref().map_or(Time::NEVER, |step| step.deadline);
        agenda.watchdog_wakes = deadline;
        let next_rebuild = agenda.rebuilds.next_time();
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
        let wakes =
            [runtime.deadline_instant(deadline), runtime.instant(next_rebuild.min(next_sample))];
        watch.sleep(wakes.into_iter().flatten().min());
    }
}

/// Fails the service whose step is stuck, and puts a new runner on the rest of the agenda.
fn overrun(tree: &Arc<Tree>, mut agenda: Locked<'_>, late: &RunningStep, now: Time) {
    let node = &late.node;
    let overrun = Overrun { deadline: late.allowed, blockers: node.blockers(true) };
    let failure = Failure::new(node.path(), late.phase, overrun.into());
    node.budget().iter().for_each(|budget| budget.charge(late.since, now));
    agenda.fail(node, &failure);
    match late.phase {
        Phase::Stop => agenda.mark_stopped(node, now),
        Phase::Handover | Phase::Listener => {}
        _ => agenda.set_state(node, ServiceState::Stopped, now),
    }
    agenda.runner += 1;
    let runner = agenda.runner;
    // Queued before the new runner can finish the stop, which waits for the queue.
    log_error!("{failure}");
    drop(agenda);
    if let Err(error) = runner::spawn(tree, runner) {
        log_error!("{error}; the rest of the tree is stopped without deadlines");
        tree.stop(&node.root());
        runner::run(tree, runner);
    }
}
