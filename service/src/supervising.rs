//! The steps that take a child out, and that replace it.

use std::sync::Arc;

use creel_core::{catch, log_warn};

use crate::error::Phase;
use crate::node::{Node, Origin, Record};
use crate::step_run::{InCharge, Locked, StepRun};
use crate::supervision::Supervision;

/// How many paths a supervisor keeps the counters of.
const MAX_REPLACED_ENGINES: usize = 1_000;

/// Takes a stopped child out of `parent`. If it failed under a supervisor, it is replaced.
pub(crate) fn leave<'a>(
    run: &StepRun<'a>,
    mut agenda: Locked<'a>,
    parent: &Arc<Node>,
) -> InCharge<'a> {
    let child = run.node;
    let failure = {
        let record = child.record.lock();
        let is_supervised = record.origin != Origin::Added && !record.caller_takes_failure;
        record.failure().filter(|_| is_supervised).cloned()
    };
    let mut engines = Vec::new();
    if failure.is_some() {
        child.walk(&mut |node, record| {
            let Some(extras) = &record.extras else { return };
            engines.extend(extras.replaced_engines.clone());
            engines.extend(extras.last_status.clone().map(|status| (node.path(), status)));
        });
    }
    let mut record = parent.record.lock();
    let extras = record.extras();
    extras.children.remove(child);
    let Some((failure, supervision)) = failure.zip(extras.supervision.as_mut()) else {
        return Some(agenda);
    };
    for (path, status) in engines {
        let sums = &mut extras.replaced_engines;
        if sums.len() < MAX_REPLACED_ENGINES || sums.contains_key(&path) {
            sums.entry(path).or_default().absorb(&status);
        }
    }
    supervision.last_failure.get_or_insert_with(|| failure.clone());
    if parent.is_stopping() {
        return Some(agenda);
    }
    let now = run.tree.runtime.now();
    let backoff = supervision.after_failure(failure, now);
    drop(record);
    match backoff {
        Ok(backoff) => {
            agenda.rebuilds.insert(now + backoff, parent.clone());
            drop(agenda);
            run.tree.runtime.watchdog.notify();
            log_warn!("`{}` is rebuilt in {backoff:?}", child.path());
        }
        Err(spent) => {
            drop(agenda);
            parent.fail(Phase::Run, spent.into());
        }
    }
    Some(run.tree.agenda.lock())
}

fn supervision(record: &mut Record) -> Option<&mut Supervision> {
    record.extras().supervision.as_mut()
}

pub(crate) fn rebuild<'a>(run: &StepRun<'a>, agenda: Locked<'a>) -> InCharge<'a> {
    let record = &run.node.record;
    if run.node.is_stopping() {
        return Some(agenda);
    }
    run.call(agenda, Phase::Start, || {
        let last_failure = supervision(&mut record.lock()).map(|own| own.last_failure.take());
        drop(last_failure);
        let mut rebuild = supervision(&mut record.lock()).and_then(|own| own.rebuild.take());
        let rebuilt = catch(|| rebuild.as_mut().map_or(Ok(()), |rebuild| rebuild()));
        supervision(&mut record.lock()).into_iter().for_each(|own| own.rebuild = rebuild.take());
        rebuilt
    })
}
