//! The steps that bring services up.

use std::sync::Arc;

use creel_core::Actor;
use creel_engine::LifeCycle;

use crate::error::Phase;
use crate::node::{Hook, Life, Node, Record};
use crate::simulated_engine::SimulatedEngine;
use crate::state::ServiceState;
use crate::step::Step;
use crate::step_run::StepRun;

/// Whether a stop keeps this node from coming up.
fn is_cut_short(run: &mut StepRun<'_>) -> bool {
    let (node, operation, agenda) = (run.node, run.operation, &*run.agenda());
    let start_goes_on = || {
        // A late child's failure goes only to its caller, and leaves `start_goes_on` set.
        let has_failed = node.ancestry().any(|node| node.failure().is_some());
        let operations = &agenda.operations;
        let request = operations.find(operation).and_then(|own| operations.find(own.request));
        let is_rebuild = request.is_some_and(|own| {
            !agenda.root_operations.contains(&Some(own.request))
                && own.top.with_supervision(|_| ()).is_some()
                && own.top.record.lock().has_reached(ServiceState::Started)
        });
        agenda.start_goes_on
            && node.stopped_by() == node.root().stopped_by()
            && !has_failed
            && !is_rebuild
    };
    node.is_stopping() && !start_goes_on()
}

pub(crate) fn bring_up_late_child(run: &mut StepRun<'_>) {
    match run.node.parent().map(|parent| parent.state()) {
        Some(ServiceState::Inited) => run.push_next(run.node.clone(), Step::Init),
        Some(ServiceState::Started) => run.push_next(run.node.clone(), Step::Start),
        _ => {}
    }
}

pub(crate) fn start_observer(run: &mut StepRun<'_>) {
    let node = run.node;
    let start = (!is_cut_short(run)).then(|| node.record.lock().extras().start_observer.take());
    let Some(start) = start.flatten() else { return };
    run.call(Phase::Init, || {
        let observer = start(node)?;
        let mut record = node.record.lock();
        // After an overrun, the stop has been planned without this observer.
        if record.life < Life::Stopping && record.failure().is_none() {
            record.extras().observer = Some(observer);
        } else {
            drop((record, observer));
        }
        Ok(())
    });
}

pub(crate) fn init(run: &mut StepRun<'_>) {
    let node = run.node;
    if is_cut_short(run) {
        return;
    }
    let has_observer =
        |record: &Record| record.extras.as_ref().is_some_and(|own| own.start_observer.is_some());
    let mut observers = if node.is_root() { run.tree.notable_within(node) } else { Vec::new() };
    observers.retain(|other| has_observer(&other.record.lock()) && !other.is_stopping());
    let mut record = node.record.lock();
    observers.extend(has_observer(&record).then(|| node.clone()));
    if !observers.is_empty() {
        run.push_next(node.clone(), Step::Init);
        for other in observers.iter().rev() {
            run.push_next(other.clone(), Step::StartObserver);
        }
        return;
    }
    if record.life != Life::Built {
        return;
    }
    record.life = Life::Initing;
    let engine = record.engine().cloned();
    drop(record);
    let is_in_time = run.call_hook(Phase::Init, |hooks| {
        engine.iter().try_for_each(LifeCycle::check)?;
        hooks.call(Hook::Init, node)
    });
    if is_in_time {
        bring_up_children(run, ServiceState::Inited);
    }
}

pub(crate) fn start(run: &mut StepRun<'_>) {
    let node = run.node;
    if is_cut_short(run) {
        return;
    }
    let record = node.record.lock();
    if record.life == Life::Built {
        run.push_next(node.clone(), Step::Start);
        run.push_next(node.clone(), Step::Init);
    }
    if record.state != ServiceState::Inited {
        return;
    }
    let engine = record.engine().cloned();
    drop(record);
    let number = engine.as_ref().map(|own| own.parts().identity.number());
    run.agenda().engines.extend(number.map(|number| (number, node.clone())));
    let is_in_time = run.call_hook(Phase::Start, |hooks| {
        engine.into_iter().try_for_each(|engine| start_engine(node, engine))?;
        hooks.call(Hook::Start, node)
    });
    if is_in_time {
        bring_up_children(run, ServiceState::Started);
    }
}

fn start_engine(node: &Arc<Node>, engine: LifeCycle) -> anyhow::Result<()> {
    engine.start()?;
    if let Some(simulator) = node.runtime().simulator() {
        let actor: Arc<dyn Actor> = Arc::new(SimulatedEngine::new(engine, node));
        simulator.add(Arc::downgrade(&actor));
        node.record.lock().extras().actor = Some(actor);
    }
    Ok(())
}

/// After a node's own hook: its children follow, and then it takes the state.
fn bring_up_children(run: &mut StepRun<'_>, state: ServiceState) {
    let mut record = run.node.record.lock();
    record.advance(Life::Inited);
    let ((children, forks), added) = (record.children_and_forks(), record.children_ever_added());
    let has_failed = record.failure().is_some();
    drop(record);
    if children.is_empty() && !has_failed {
        return run.set_state(state);
    }
    run.push_next(run.node.clone(), Step::Reach(state, added));
    let step = || if state == ServiceState::Inited { Step::Init } else { Step::Start };
    if forks {
        let branches = children.into_iter().map(|child| (child.clone(), [(child, step())].into()));
        run.push_next(run.node.clone(), Step::Fork(branches.collect()));
    } else {
        children.into_iter().rev().for_each(|child| run.push_next(child, step()));
    }
}

pub(crate) fn reach(run: &mut StepRun<'_>, state: ServiceState, children_added: u64) {
    let node = run.node;
    if is_cut_short(run) {
        // The node has still come up, if the stop came only after the last hook below it had ended.
        let children = node.record.lock().children();
        let first = node.failure();
        let mut failures = first.iter().flat_map(|first| first.later().iter().chain([first]));
        if failures.any(|failure| matches!(failure.phase(), Phase::Init | Phase::Start))
            || !children.iter().all(|child| child.record.lock().has_reached(state))
        {
            return;
        }
    } else if node.record.lock().children_ever_added() != children_added {
        return bring_up_children(run, state);
    }
    run.set_state(state);
}
