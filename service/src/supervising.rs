//! The steps that take a child out, and that replace it.

use std::sync::Arc;

use creel_core::{Facts, catch, log_warn};

use crate::error::Phase;
use crate::node::{Life, Node, Origin};
use crate::state::ServiceState;
use crate::step::Step;
use crate::step_run::StepRun;
use crate::supervision::LastFailure;
use crate::tenancies;

/// Takes a stopped child out of `parent`. If it failed under a supervisor, a rebuild is planned.
pub(crate) fn leave(run: &mut StepRun<'_>, parent: &Arc<Node>) {
    let (child, now) = (run.node, run.tree.runtime.now());
    let mut engines = Vec::new();
    if child.record.lock().origin != Origin::Added {
        child.walk(&mut |node, record| {
            let Some(extras) = &record.extras else { return };
            engines.extend(extras.supervision.iter().flat_map(|own| own.replaced_engines.clone()));
            engines.extend(extras.last_status.clone().map(|status| (node.path(), status)));
        });
    }
    let mut record = child.record.lock();
    let cause = std::mem::take(&mut record.extras().failed_in);
    let is_replaced = record.stop.as_ref().is_some_and(|stop| stop.is_replaced);
    let failure = record.failure().filter(|_| is_replaced).cloned();
    let uptime = run.now - record.reached[ServiceState::Started as usize - 1];
    drop(record);

    // One lock for both, so that a status counts the child's engines exactly once.
    let mut record = parent.record.lock();
    let extras = record.extras();
    extras.children.remove(child);
    let Some(supervision) = &mut extras.supervision else { return };
    engines.into_iter().for_each(|(path, status)| supervision.add_replaced_engine(path, &status));
    let Some(failure) = failure else { return };
    let earlier = supervision.last_failure.replace(LastFailure::Whole(failure.clone()));
    let wants_child = supervision.wants_child && !parent.is_stopping();
    let backoff =
        wants_child.then(|| supervision.after_failure(failure, uptime, &run.tree.runtime));
    if let Some(Ok(backoff)) = backoff {
        supervision.next_try = Some(run.agenda().rebuilds.insert(now + backoff, parent.clone()));
    }
    drop(record);
    let runtime = &run.tree.runtime;
    run.unlocked(|| { drop(earlier); match backoff {
        Some(Ok(backoff)) => {
            runtime.watchdog.notify();
            log_warn!(facts = Facts { next_delay: Some(backoff), cause, ..Facts::of(child.path()) }; "`{}` is rebuilt in {backoff:?}", child.path());
        }
        Some(Err(spent)) => parent.fail(Phase::Run, spent.into()),
        None => {} } });
}

/// Calls the supervisor's factory, and brings the new child up.
pub(crate) fn build(run: &mut StepRun<'_>, origin: Origin) {
    let node = run.node;
    // A child that was stopped by a call has stayed, and makes way now.
    let children = node.record.lock().children();
    let (stopped, living): (Vec<_>, _) =
        children.into_iter().partition(|own| own.record.lock().life == Life::Ended);
    let is_wanted = node.with_supervision(|own| own.wants_child && own.next_try.is_none());
    if node.is_stopping() || is_wanted != Some(true) || !living.is_empty() {
        return;
    }
    stopped.iter().for_each(|child| node.record.lock().extras().children.remove(child));
    node.with_supervision(|own| own.restarts += u64::from(origin == Origin::Rebuilt));
    let is_in_time = run.call(Phase::Start, || {
        drop(stopped);
        let last = node.with_supervision(|own| own.last_failure.clone()).flatten();
        let text = last.as_ref().map(|last| LastFailure::Text(last.to_text()));
        node.with_supervision(|own| own.last_failure = text);
        let mut build_child = node.record.lock().extras().build_child.take();
        let built = catch(|| build_child.as_mut().map_or(Ok(()), |build| build(origin)));
        let mut record = node.record.lock();
        if record.life < Life::Joined {
            record.extras().build_child = build_child.take();
        }
        drop(record);
        built
    });
    if !is_in_time {
        return;
    }
    run.push_next(node.clone(), Step::ReleaseHeld);
    let children = node.record.lock().children();
    children.into_iter().for_each(|child| run.push_next(child, Step::BringUpLateChild));
}

pub(crate) fn release_held(run: &mut StepRun<'_>) {
    let children = run.node.record.lock().children();
    let is_replaced =
        |child: &Arc<Node>| child.record.lock().stop.as_ref().is_some_and(|stop| stop.is_replaced);
    if run.node.is_stopping() || children.iter().any(|child| !is_replaced(child)) {
        tenancies::release_held(run.node);
    }
}
