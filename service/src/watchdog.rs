//! The thread that watches the runners' deadlines, adds runners, times backoffs and samples busy
//! engines. It runs no user code, and sleeps without a timeout while the tree is idle.

use std::sync::Arc;
use std::time::Duration;

use creel_core::{Duty, Facts, Role, Time, dispose_or_log, log_error, log_warn};
use creel_engine::LifeCycle;

use crate::agenda::Agenda;
use crate::error::{Failure, Overrun, Phase};
use crate::state::ServiceState;
use crate::tree::{Member, Tree};
use crate::{runner, threads};

const SAMPLE_EVERY: Duration = Duration::from_millis(25);
/// If the watchdog is awake for longer than this, the process has been frozen in the middle of a round.
const LONGEST_ROUND: Duration = Duration::from_millis(100);
/// A hook that takes this long is logged.
const SLOW_HOOK: Duration = Duration::from_secs(10);
/// Beyond so many runners, another is added only if no operation has ended for [`STALL`]. So
/// thousands of quick operations do not get a thread each.
const FEW_RUNNERS: usize = 4;
const STALL: Duration = Duration::from_millis(1);
const MAX_RUNNERS: usize = 1024;

/// Sees to it that somebody works through the agenda.
pub(crate) fn ensure_threads(Member { tree, node }: &Member) {
    let mut threads = tree.threads.lock();
    if tree.runtime.simulator().is_some() || std::mem::replace(&mut threads.are_spawned, true) {
        return;
    }
    // The runner takes some microseconds to start, so it is spawned first. The lock keeps it from any step without a watchdog.
    let mut agenda = tree.agenda.lock();
    let (own, runner) = (tree.clone(), agenda.operations.add_runner());
    let runner_spawned = runner::spawn(tree, &mut threads, runner);
    let has_runner = runner_spawned.is_ok();
    match runner_spawned
        .and_then(|()| threads::spawn(tree.thread_name("watchdog"), move || watch(&own)))
    {
        Ok(watchdog) => threads.watchdog = Some(watchdog),
        Err(error) => {
            let failure = Failure::new(node.root().path(), Phase::Init, error.into());
            agenda.fail(&node.root(), &failure);
            drop((threads, agenda));
            log_error!(facts = Facts::of(failure.path()); "{failure}");
            // The tree must stop all the same, so the caller walks it.
            if !has_runner {
                runner::run(tree, runner);
            }
        }
    }
}

fn watch(tree: &Arc<Tree>) {
    let runtime = &tree.runtime;
    let _role = Role::new(runtime, None, Duty::Watchdog).enter();
    let mut watch = runtime.watchdog.watch();
    let (mut next_sample, mut next_runner) = (Time::NEVER, Time::ZERO);
    loop {
        let mut agenda = tree.agenda.lock();
        if agenda.finished {
            return;
        }
        let now = runtime.now();
        runtime.pauses.plan_sample(now + LONGEST_ROUND, now);
        agenda.issue_due_rebuilds(now);
        let (stuck, next_warning) = look_at_steps(&mut agenda, runtime.deadline_now());
        // A step may begin without the watchdog being woken.
        let next_warning =
            if agenda.operations.is_empty() { next_warning } else { next_warning.min(SLOW_HOOK) };
        let runner_due = runner_due(&agenda).max(next_runner);
        let new_runner = (runner_due <= now).then(|| agenda.operations.add_runner());
        let (deadline, next_rebuild) = (agenda.watchdog_wakes, agenda.rebuilds.next_time());
        let engines =
            (next_sample <= now).then(|| agenda.engines.values().cloned().collect::<Vec<_>>());
        drop(agenda);
        stuck.iter().for_each(|runner| drop(tree.threads.lock().runners.remove(runner)));
        if let Some(runner) = new_runner {
            next_runner = if add_runner(tree, runner) { Time::ZERO } else { now + SLOW_HOOK };
            continue;
        }
        if let Some(engines) = engines {
            let engines = engines.iter().filter_map(|node| node.engine());
            let period = SAMPLE_EVERY + (now - next_sample).min(LONGEST_ROUND);
            let wants_more = |engine: LifeCycle| {
                let wants_more = engine.sample(period);
                // The engine may have stopped meanwhile, and left this as the last reference to a user's plan.
                dispose_or_log(engine);
                wants_more
            };
            runtime.sample(|| engines.map(wants_more).fold(false, |any, own| any | own));
            next_sample = Time::NEVER;
            // A step that has begun during the sample has counted on one more round.
            continue;
        }
        if runtime.is_busy() {
            next_sample = next_sample.min(now + SAMPLE_EVERY);
        }
        let round_end = runtime.now();
        runtime.pauses.plan_sample(next_sample.max(round_end), round_end);
        let next = next_rebuild.min(next_sample).min(runner_due).min(now + next_warning);
        watch.sleep(
            [runtime.deadline_instant(deadline), runtime.instant(next)].into_iter().flatten().min(),
        );
    }
}

/// When another runner is needed, unless something changes before then.
fn runner_due(Agenda { operations, .. }: &Agenda) -> Time {
    match operations.runner_count() {
        _ if !operations.lacks_runner() => Time::NEVER,
        ..FEW_RUNNERS => Time::ZERO,
        FEW_RUNNERS..MAX_RUNNERS => operations.last_progress + STALL,
        _ => Time::NEVER,
    }
}

/// False if the system has no thread to give.
fn add_runner(tree: &Arc<Tree>, runner: u64) -> bool {
    let Err(error) = runner::spawn(tree, &mut tree.threads.lock(), runner) else { return true };
    let mut agenda = tree.agenda.lock();
    if agenda.operations.runner_count() > 1 {
        agenda.operations.remove_runner(runner);
        log_warn!("{error}; operations wait for each other");
        return false;
    }
    let root = agenda.operations.iter().next().map(|(_, operation)| operation.top.root());
    root.iter().for_each(|root| agenda.request_stop(root, Default::default()));
    drop(agenda);
    log_error!("{error}; the rest of the tree is stopped without deadlines");
    runner::run(tree, runner);
    false
}

/// Deals with the steps that are slow or have overrun, and notes the next deadline. Returns the
/// runners that are stuck, and how long until another step could be slow.
pub(crate) fn look_at_steps(agenda: &mut Agenda, now: Time) -> (Vec<u64>, Duration) {
    let mut stuck = Vec::new();
    let mut next_warning = Duration::MAX;
    for (runner, operation) in agenda.operations.taken() {
        let Some(step) = &mut agenda.operations.get(operation).running else { continue };
        if step.deadline <= now {
            overrun(agenda, operation, now);
            agenda.operations.remove_runner(runner);
            stuck.push(runner);
        } else if step.phase != Phase::Idle && !step.is_logged_as_slow {
            step.is_logged_as_slow = now - step.since >= SLOW_HOOK;
            if step.is_logged_as_slow {
                let blockers = step
                    .node
                    .blockers(true)
                    .iter()
                    .map(|one| format!("; blocked by {one}"))
                    .collect::<String>();
                log_warn!(facts = Facts::of(step.node.path());
                    "`{}` has been in {} for {SLOW_HOOK:?}{blockers}",
                    step.node.path(),
                    step.phase
                );
            } else {
                next_warning = next_warning.min(SLOW_HOOK - (now - step.since));
            }
        }
    }
    let taken = agenda.operations.taken().into_iter();
    let deadlines = taken
        .filter_map(|(_, number)| Some(agenda.operations.find(number)?.running.as_ref()?.deadline));
    agenda.watchdog_wakes = deadlines.min().unwrap_or(Time::NEVER);
    (stuck, next_warning)
}

/// Fails the service whose step is stuck. Another runner will go on with the operation.
fn overrun(agenda: &mut Agenda, operation: u64, now: Time) {
    let Some(late) = agenda.operations.get(operation).running.take() else { return };
    let node = &late.node;
    let overrun = Overrun { deadline: late.allowed, blockers: node.blockers(true) };
    let failure = Failure::new(node.path(), late.phase, overrun.into());
    node.budget().iter().for_each(|budget| budget.charge(late.since, now));
    agenda.fail(node, &failure);
    if late.phase == Phase::Reload {
        // Under a supervisor the daemon runs on, and its service manager waits for this reload.
        agenda.reloads.ended += 1;
        agenda.reloads.refusal = Some(failure.to_string());
    }
    match late.phase {
        Phase::Stop => agenda.mark_stopped(operation, node, now),
        Phase::Handover | Phase::Listener => {}
        _ => agenda.set_state(operation, node, ServiceState::Stopped, now),
    }
    // Queued before a runner can finish the stop, which waits for the queue.
    log_error!(facts = Facts::of(failure.path()); "{failure}");
    node.runtime().runner.notify();
}
