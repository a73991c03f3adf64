//! What a tree has yet to do, as a list of steps. Because the walk is data and not a call stack, a
//! new thread can take it over from one that is stuck, and a simulation can step it.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use creel_core::{DeadlineQueue, Time};

use crate::idle::IdleWait;
use crate::listener::Listener;
use crate::node::{Node, Origin};
use crate::{Failure, InvalidChild, Phase, ServiceState};

pub(crate) enum Step {
    /// Brings a late child up to its parent's state.
    CatchUp,
    Init,
    Start,
    /// Takes this state, now that the children have it.
    Reach(ServiceState),
    /// Lays out the steps that stop the subtree.
    Shut,
    Drain,
    /// Makes the node's engine refuse outsiders.
    Seal,
    /// Begins to wait until the engines of these nodes are idle at once.
    Quiesce(Arc<[Arc<Node>]>),
    /// Begins to wait until the node's engine is idle, and then closes it.
    Close,
    /// Goes on with one of those waits.
    AwaitIdle(Box<IdleWait>),
    /// Hands over what the node's engine will not run.
    HandOver {
        force: bool,
    },
    /// Closes the node's engine, idle or not, and hands over the rest.
    HandOverAll,
    Stop,
    /// The subtree has stopped: it may leave its parent, or be replaced.
    Retire,
    /// A supervisor builds a new child.
    Rebuild,
    Notify(Arc<Listener>, ServiceState, ServiceState),
    DropListeners,
    /// Ends an operation.
    Done,
}

/// A step that is under way.
pub(crate) struct Running {
    pub(crate) node: Arc<Node>,
    pub(crate) phase: Phase,
    pub(crate) since: Time,
    pub(crate) allowed: Duration,
    pub(crate) deadline: Time,
}

#[derive(Default)]
pub(crate) struct Agenda {
    /// An operation is added at the back, and unfolds at the front.
    pub(crate) steps: VecDeque<(Arc<Node>, Step)>,
    pub(crate) running: Option<Running>,
    /// When the last step's hook returned, which spares the next step reading the clock.
    pub(crate) returned: Option<Time>,
    /// Operations are numbered from 1, and end in order.
    pub(crate) issued: u64,
    pub(crate) done: u64,
    /// The operations that init and start the root, which duplicate calls share.
    pub(crate) raising: [Option<u64>; 2],
    /// The number of the runner in charge. One with a lower number has overrun.
    pub(crate) runner: u64,
    /// When the keeper will look at `running` without being woken.
    pub(crate) keeper_wakes: Time,
    /// In a simulation, when the wait for idle has to look again.
    pub(crate) next_look: Time,
    /// Supervisors that wait out a backoff.
    pub(crate) rebuilds: DeadlineQueue<Arc<Node>>,
    /// The engines that have started or are stopping.
    pub(crate) engines: Vec<Arc<Node>>,
    pub(crate) has_listeners: bool,
    /// What is wrong with the tree as it was built. `init` fails with it.
    pub(crate) defect: Option<InvalidChild>,
    /// Stops that a worker asked for while the tree was starting. They wait for the start to end,
    /// so that work already handed to a later engine is run.
    pub(crate) deferred: bool,
    /// The root has stopped, and no operation is added any more.
    pub(crate) finished: bool,
}

impl Agenda {
    /// Adds an operation, and returns its number.
    pub(crate) fn issue(&mut self, node: &Arc<Node>, step: Step) -> u64 {
        self.steps.extend([(node.clone(), step), (node.clone(), Step::Done)]);
        self.issued += 1;
        node.tree.runtime.runner.notify();
        self.issued
    }

    pub(crate) fn next(&mut self, node: &Arc<Node>, step: Step) {
        self.steps.push_front((node.clone(), step));
    }

    /// Changes a node's state, and makes telling its listeners the next thing to do.
    pub(crate) fn set_state(&mut self, node: &Arc<Node>, to: ServiceState, now: Time) {
        let from = {
            let mut life = node.life.lock();
            if life.state >= to {
                return;
            }
            life.reached[to as usize - 1] = now;
            std::mem::replace(&mut life.state, to)
        };
        if self.has_listeners {
            for listener in Listener::of(node).into_iter().rev() {
                self.next(node, Step::Notify(listener, from, to));
            }
        }
    }

    /// Fires the subtree's stop tokens and schedules its stop, unless that has been done.
    pub(crate) fn request_stop(&mut self, top: &Arc<Node>) {
        if top.is_stopping() {
            return;
        }
        let runtime = &top.tree.runtime;
        let now = runtime.deadline_now();
        top.mark_stopping(self.issue(top, Step::Shut), None, now);
        // A step that is under way becomes part of the stop. An `init` or `start` without a deadline
        // would hold the stop up for ever.
        if let Some(running) = self.running.as_mut().filter(|r| r.phase != Phase::Idle)
            && let Some(share) = running.node.budget().map(|budget| budget.next_share())
            && now + share < running.deadline
        {
            (running.deadline, running.allowed) = (now + share, share);
            runtime.keeper.notify();
        }
        top.tree.changed.notify();
    }

    /// Records a failure on `node` and upwards, as far as whoever deals with it: a waiting caller,
    /// a supervisor or the root. That subtree is stopped.
    pub(crate) fn fail(&mut self, node: &Arc<Node>, failure: &Failure) {
        for node in node.ancestry() {
            let parent_runs = node.parent().is_some_and(|parent| !parent.is_stopping());
            let mut life = node.life.lock();
            let supervised = parent_runs && life.origin != Origin::Added;
            let failed_before = life.extras().failure.is_some();
            // A child that cannot come up even once is misconfigured, and is not rebuilt.
            let first_start = matches!(failure.phase(), Phase::Init | Phase::Start)
                && life.origin == Origin::Built
                && !life.has_reached(ServiceState::Started);
            let replaced = supervised && !life.watched && !first_start && !node.is_stopping();
            let being_replaced = supervised && failed_before && life.leaving;
            match &mut life.extras().failure {
                Some(first) => first.attach(failure),
                none => *none = Some(failure.clone()),
            }
            life.leaving |= replaced;
            if life.watched || replaced || being_replaced || node.is_root() {
                drop(life);
                self.deferred &= !node.is_root();
                return self.request_stop(&node);
            }
        }
    }
}
