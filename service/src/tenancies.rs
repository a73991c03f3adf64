//! What a stopping subtree has added to engines that run on.

use std::any::Any;
use std::sync::Arc;

use creel_core::{Owner, Tenancy};

use crate::node::Node;

/// The node behind an owner, if that is in the same tree as `other`.
pub(crate) fn node_of(owner: Arc<dyn Owner>, other: &Node) -> Option<Arc<Node>> {
    let node = (owner as Arc<dyn Any + Send + Sync>).downcast::<Node>().ok()?;
    Arc::ptr_eq(node.runtime(), other.runtime()).then_some(node)
}

/// Whether the engine of a stopping node's tenancy runs on. One that stops with the node delivers
/// its work as in a stop of the whole tree.
pub(crate) fn outlives(tenancy: &dyn Tenancy, node: &Node) -> bool {
    let engine = tenancy.engine().and_then(|engine| node_of(engine, node));
    engine.is_some_and(|engine| engine.stopped_by() != node.stopped_by())
}

/// The tenancies of a stopping subtree whose engines run on, each with its service and its engine's number.
pub(crate) fn outside(top: &Arc<Node>) -> Vec<(Arc<Node>, u64, Arc<dyn Tenancy>)> {
    let mut all = Vec::new();
    if !top.is_root() {
        top.walk(&mut |node, record| {
            let own = record.extras.iter().flat_map(|extras| &extras.tenancies);
            all.extend(own.map(|(&engine, tenancy)| (node.clone(), engine, tenancy.clone())));
        });
    }
    all.retain(|(node, _, tenancy)| outlives(&**tenancy, node));
    all
}

/// Ends all that a stopping subtree has added, or will add, to engines that run on. If it is to be
/// replaced, its supervisor has the engines hold its work. The caller holds the agenda's lock, which
/// orders this with [`release_held`].
pub(crate) fn revoke(top: &Arc<Node>, supervisor: Option<&Arc<Node>>) {
    if !top.is_root() {
        top.walk(&mut |_, record| record.stop.iter_mut().for_each(|stop| stop.has_revoked = true));
    }
    supervisor.into_iter().for_each(|supervisor| take_over_held(top, supervisor));
    let holder = supervisor.map(|node| node.clone() as Arc<dyn Owner>);
    for (_, engine, tenancy) in outside(top) {
        tenancy.revoke(holder.as_ref());
        if let Some(supervisor) = supervisor {
            supervisor.with_supervision(|own| own.holding.insert(engine, tenancy));
        }
    }
}

/// Work that is held for the supervisors within a failed subtree waits for that subtree's successor.
fn take_over_held(top: &Arc<Node>, supervisor: &Arc<Node>) {
    let mut inner = Vec::new();
    top.walk(&mut |node, record| {
        let own = record.extras.as_ref().and_then(|extras| extras.supervision.as_ref());
        inner.extend(own.map(|own| (node.clone(), own.holding.clone())));
    });
    let to: Arc<dyn Owner> = supervisor.clone();
    for (node, mut holding) in inner {
        holding.retain(|_, tenancy| outlives(&**tenancy, &node));
        // An engine may be in the middle of giving held work to a child that has just come up.
        holding.extend(outside(&node).into_iter().map(|(_, engine, tenancy)| (engine, tenancy)));
        let from: Arc<dyn Owner> = node;
        holding.values().for_each(|tenancy| tenancy.pass_held(&from, &to));
        supervisor.with_supervision(|own| own.holding.extend(holding));
    }
}

/// Lets go of the work that engines hold for this supervisor's child.
pub(crate) fn release_held(supervisor: &Arc<Node>) {
    let holding = supervisor.with_supervision(|own| std::mem::take(&mut own.holding));
    let holder: Arc<dyn Owner> = supervisor.clone();
    holding.iter().flatten().for_each(|(_, tenancy)| tenancy.release_held(&holder));
}
