use std::sync::{Arc, Weak};

use creel_core::sync::Mutex;
use creel_core::{Duty, Role};

use crate::agenda::StopRequest;
use crate::error::ServiceError;
use crate::node::{Node, Origin};
use crate::step::Step;
use crate::tree::{Member, Tree};

/// Makes a [standby supervisor](crate::Supervisor::standby) active, and standby again. It is cheap to
/// clone, and works on any thread.
///
/// Each time it goes on, the factory makes a new child: a *term*. Terms never overlap. A term that fails
/// is rebuilt like any supervised child.
///
/// [`on`](Self::on) and [`off`](Self::off) wait, in a handler too. In a hook and in the term's own code
/// they make their request and return.
#[derive(Clone, Debug)]
pub struct Switch(Arc<Mutex<Position>>);

/// Taken before the agenda's lock.
#[derive(Debug)]
enum Position {
    /// The supervisor has not been inited. True for on.
    Early(bool),
    /// Weak, because the term's own code may hold the switch.
    Attached(Weak<Tree>, Weak<Node>),
}

impl Switch {
    pub(crate) const OFF: StopRequest =
        StopRequest { leaves: true, by_supervisor: true, ..StopRequest::NOW };

    pub(crate) fn new() -> Self {
        Self(Arc::new(Mutex::new(Position::Early(false))))
    }

    pub(crate) fn attach(&self, Member { tree, node }: &Member) {
        let mut position = self.0.lock();
        node.with_supervision(|own| own.wants_child = matches!(*position, Position::Early(true)));
        *position = Position::Attached(Arc::downgrade(tree), Arc::downgrade(node));
    }

    /// The supervisor, once it has been inited. Before that, this notes whether the switch is `on`.
    fn supervisor(&self, on: bool) -> Option<Result<Member, ServiceError>> {
        match &mut *self.0.lock() {
            Position::Early(early) => {
                *early = on;
                None
            }
            Position::Attached(tree, node) => {
                let member =
                    tree.upgrade().zip(node.upgrade()).map(|(tree, node)| Member { tree, node });
                Some(
                    member.ok_or_else(|| ServiceError::Stopping {
                        path: "the supervisor".to_owned(),
                    }),
                )
            }
        }
    }

    /// Whether the switch is on. The term may be yet to come up.
    pub fn is_on(&self) -> bool {
        match &*self.0.lock() {
            Position::Early(on) => *on,
            Position::Attached(_, node) => node.upgrade().is_some_and(|node| {
                !node.is_stopping() && node.with_supervision(|own| own.wants_child) == Some(true)
            }),
        }
    }

    /// Begins a term, unless the switch is on, and waits until the term has its supervisor's state.
    ///
    /// If the term's `init` or `start` fails, the term is rolled back, the switch goes off, and this
    /// returns the failure. For a caller that does not wait, that failure is the supervisor's. Once
    /// the supervisor is stopping, the error is [`ServiceError::Stopping`].
    pub fn on(&self) -> Result<(), ServiceError> {
        let Some(supervisor) = self.supervisor(true) else { return Ok(()) };
        let Member { tree, node } = &supervisor?;
        let (waits, stopping) =
            (caller_waits(tree, node), || ServiceError::Stopping { path: node.path() });
        let mut agenda = tree.agenda.lock();
        if node.is_stopping() {
            return Err(stopping());
        }
        let earlier = node.with_supervision(|own| {
            own.wants_child = true;
            own.start_failure.get().is_some().then(|| std::mem::take(&mut own.start_failure))
        });
        // The caller keeps its own, since a later `on` may come before it has looked.
        let start_failure = node.with_supervision(|own| own.start_failure.clone());
        let origin = if waits { Origin::SwitchedOn } else { Origin::FirstBuilt };
        let operation = agenda.issue(node, [Step::Build(origin)], []);
        drop((agenda, earlier));
        if !waits {
            return Ok(());
        }
        tree.wait_for_operation(operation)?;
        match start_failure.and_then(|own| own.get().cloned()) {
            Some(failure) => wait_for_terms(tree, node).and(Err(failure.into())),
            None if node.is_stopping() => Err(node.failure().map_or_else(stopping, Into::into)),
            None => Ok(()),
        }
    }

    /// Ends the term with a [stop now](crate::ServiceHandle::stop_now), and waits until it has stopped.
    ///
    /// After that no code of the term runs, whether this returns `Ok` or the term's failure, which
    /// goes no further. If some of that code is stuck at the end of the stop's budget, the whole tree
    /// fails. A caller that stops with the supervisor cannot wait, and gets [`ServiceError::Stopping`].
    pub fn off(&self) -> Result<(), ServiceError> {
        let Some(Ok(Member { tree, node })) = self.supervisor(false) else { return Ok(()) };
        let waits = caller_waits(&tree, &node);
        let mut agenda = tree.agenda.lock();
        agenda.want_no_child(&node);
        let terms = node.record.lock().children();
        let healthy: Vec<_> = terms.iter().filter(|term| term.failure().is_none()).collect();
        for term in &terms {
            agenda.request_stop(term, Self::OFF);
            term.record.lock().stop.iter_mut().for_each(|stop| stop.is_replaced = false);
        }
        drop(agenda);
        if !waits {
            return Ok(());
        }
        wait_for_terms(&tree, &node)?;
        let failure = healthy.iter().find_map(|term| term.failure()).or_else(|| node.failure());
        failure.map_or(Ok(()), |failure| Err(failure.into()))
    }
}

fn caller_waits(tree: &Tree, supervisor: &Arc<Node>) -> bool {
    let is_own_code = Tree::caller(supervisor).is_some_and(|caller| caller.is_within(supervisor));
    let is_hook = matches!(Role::duty(), Some(Duty::Hooks(_) | Duty::Drain(_)));
    !tree.is_current() || !(is_own_code || is_hook)
}

/// Waits for all that has been asked of the supervisor and its terms so far.
fn wait_for_terms(tree: &Arc<Tree>, supervisor: &Arc<Node>) -> Result<(), ServiceError> {
    let mut agenda = tree.agenda.lock();
    let operation = supervisor.stopped_by().unwrap_or_else(|| agenda.issue(supervisor, [], []));
    drop(agenda);
    tree.wait_for_operation(operation)?;
    // A term whose factory was running has been stopped only since.
    let terms = supervisor.record.lock().children();
    terms
        .iter()
        .filter_map(|term| term.stopped_by())
        .try_for_each(|stop| tree.wait_for_operation(stop))
}
