//! A reload, as an operation on each service that has settings.

use std::sync::Arc;

use creel_core::sync::Mutex;
use creel_core::{Facts, log_error, storable};

use crate::error::{Failure, Phase, ServiceError};
use crate::step::Step;
use crate::step_run::StepRun;
use crate::tree::Member;

/// Asks the reloaders of a subtree to reload, and with `waits` returns the first refusal or failure.
pub(crate) fn request(member: &Member, waits: bool) -> Result<(), ServiceError> {
    let (Member { tree, node: top }, refusals) = (member, Arc::<Mutex<Vec<_>>>::default());
    let mut reloaders = member.notable();
    reloaders.retain(|node| node.record.lock().extras().reload.is_some());
    let mut agenda = tree.agenda.lock();
    if top.is_stopping() {
        return Err(ServiceError::Stopping { path: top.path() });
    }
    reloaders.retain(|node| !node.is_stopping());
    (agenda.reloads.requested, agenda.reloads.refusal) =
        (agenda.reloads.requested + 1 + reloaders.len() as u64, None);
    // The request counts too, so that a service manager gets its answer even without a reloader.
    agenda.reloads.ended += 1;
    let operations: Vec<_> = reloaders
        .iter()
        .map(|node| agenda.issue(node, [Step::Reload(refusals.clone())], []))
        .collect();
    drop(agenda);
    tree.changed.notify();
    if !waits {
        return Ok(());
    }
    operations.into_iter().try_for_each(|operation| tree.wait_for_operation(operation))?;
    let failure = reloaders.iter().find_map(|node| node.failure()).map(ServiceError::from);
    let refusal = refusals.lock().first().cloned().map(ServiceError::ReloadRefused);
    failure.or(refusal).map_or(Ok(()), Err)
}

pub(crate) fn reload(run: &mut StepRun<'_>, refusals: &Mutex<Vec<Failure>>) {
    let (node, mut text) = (run.node, None);
    let reload = node.record.lock().extras().reload.clone();
    let is_in_time = run.call(Phase::Reload, || {
        let outcome = match reload.filter(|_| !node.is_stopping()) {
            Some(reload) => reload()?,
            None => Err(ServiceError::Stopping { path: node.path() }.into()),
        };
        if let Err(cause) = outcome {
            let refusal = Failure::new(node.path(), Phase::Reload, storable(cause));
            let text = text.insert(ServiceError::ReloadRefused(refusal.clone()).to_string());
            log_error!(facts = Facts::of(node.path()); "{text}");
            refusals.lock().push(refusal);
        }
        Ok(())
    });
    if is_in_time {
        let reloads = &mut run.agenda().reloads;
        reloads.ended += 1;
        reloads.refusal = text.or(reloads.refusal.take());
    }
}
