//! Whether a tree is ready and live, from what it knows.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use creel_core::{one_line, wait_until};

use crate::node::Node;
use crate::state::ServiceState;
use crate::tree::Member;

/// How long a verdict waits for fresh answers from the users' checks.
const FRESH: Duration = Duration::from_millis(5);

/// The answer to a probe. It prints as `ok`, or as its reasons, one on each line.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[must_use]
pub struct Health {
    /// What is wrong. Each reason begins with a service's path.
    pub reasons: Vec<String>,
}

impl Health {
    /// Whether nothing is wrong.
    pub fn is_ok(&self) -> bool {
        self.reasons.is_empty()
    }

    pub(crate) fn liveness(member: &Member) -> Self {
        let stuck = |node: Arc<Node>| {
            let engine = node.engine().filter(|engine| engine.runs_handlers());
            let calls =
                engine.into_iter().flat_map(|own| own.running_for(node.deadlines().stuck_after));
            calls.map(|call| reason(&node, format!("is stuck in {call}"))).collect::<Vec<_>>()
        };
        Self { reasons: member.notable().into_iter().flat_map(stuck).collect() }
    }

    /// Readiness without the users' checks.
    pub(crate) fn of_life_cycle(member: &Member) -> Self {
        let top = &member.node;
        let state = match top.state() {
            ServiceState::Stopped => "has stopped",
            _ if top.is_stopping() => "is stopping",
            ServiceState::NotInited | ServiceState::Inited => "has not started",
            ServiceState::Started => {
                let down = member.notable().into_iter().filter(|node| lacks_child(node));
                return Self {
                    reasons: down.map(|node| reason(&node, "has a child that is down")).collect(),
                };
            }
        };
        Self { reasons: vec![reason(top, state)] }
    }

    pub(crate) fn readiness(member: &Member) -> Self {
        let (mut health, runtime) = (Self::of_life_cycle(member), &member.tree.runtime);
        if member.node.is_stopping() || member.node.state() != ServiceState::Started {
            return health;
        }
        let (began, mut checks) = (runtime.now(), Vec::new());
        // An invariant follows each step, so a check that it asked for would run without end.
        let asks = !runtime.simulator().is_some_and(|own| own.is_in_invariant());
        for node in member.notable().into_iter().filter(|node| !node.is_stopping()) {
            let own = node.record.lock().extras().checks.clone();
            checks.extend(
                own.into_iter().map(|check| (node.clone(), asks && check.ask(began), check)),
            );
        }
        for (node, is_fresh, check) in checks {
            if is_fresh {
                let has_answered = || (!check.is_running()).then_some(());
                let _ = wait_until(
                    "a check",
                    Some(runtime),
                    &check.answered,
                    began + FRESH - runtime.now(),
                    has_answered,
                );
            }
            health.reasons.extend(check.objection(runtime.now()).map(|text| reason(&node, text)));
        }
        health
    }
}

fn reason(node: &Node, what: impl fmt::Display) -> String {
    one_line(&format!("`{}` {what}", node.path()))
}

/// Whether this is a supervisor that wants a child, and has none that is up.
fn lacks_child(node: &Node) -> bool {
    let is_up = |child: &Arc<Node>| child.state() == ServiceState::Started && !child.is_stopping();
    if node.is_stopping() || node.with_supervision(|own| own.wants_child) != Some(true) {
        return false;
    }
    let children = node.record.lock().children();
    // A child that was stopped by a call has not failed, and is not waited for.
    let was_stopped = |child: &Arc<Node>| {
        child.is_stopping() && child.failure().is_none() && !child.record.lock().leaves()
    };
    !children.iter().any(|child| is_up(child) || was_stopped(child))
}

impl fmt::Display for Health {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_ok() { f.write_str("ok") } else { f.write_str(&self.reasons.join("\n")) }
    }
}
