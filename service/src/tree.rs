//! What the nodes of one tree share, and the threads that work through its agenda.

use std::sync::{Arc, Weak};
use std::time::Duration;

use creel_core::sync::thread::JoinHandle;
use creel_core::sync::{Mutex, MutexGuard};
use creel_core::{
    Actor, Awaited, Blocked, Duty, Needs, Party, Role, Runtime, Signal, Time, WaitError, contain,
    log_error, storable,
};

use crate::agenda::{Agenda, Step};
use crate::node::{Node, Origin, Place};
use crate::runner::Progress;
use crate::{Failure, Phase, Service, ServiceError, threads};

pub(crate) struct Tree {
    pub(crate) runtime: Arc<Runtime>,
    /// The root's name, which the threads are named after.
    name: String,
    /// Guards the shape of the tree and every change of state. No user code and no engine is
    /// called under it.
    pub(crate) agenda: Mutex<Agenda>,
    /// Notified when an operation ends, and when a stop is requested.
    pub(crate) changed: Signal,
    /// Never taken under `agenda`.
    pub(crate) staff: Mutex<Staff>,
    /// Held while the threads are joined, so that a second waiter waits for that too.
    joining: Mutex<()>,
}

/// How a stop is asked for.
#[derive(Clone, Copy, Default)]
pub(crate) struct StopRequest {
    /// The caller will wait, and take the subtree's failure.
    pub(crate) waits: bool,
    /// The engines start no more work, and running jobs are interrupted.
    pub(crate) now: bool,
}

#[derive(Default)]
pub(crate) struct Staff {
    hired: bool,
    keeper: Option<JoinHandle<()>>,
    runner: Option<JoinHandle<()>>,
}

impl Tree {
    pub(crate) fn new(name: &str, runtime: Arc<Runtime>) -> Arc<Tree> {
        let tree = Arc::new(Tree {
            runtime,
            name: name.to_owned(),
            agenda: Mutex::default(),
            changed: Signal::default(),
            staff: Mutex::default(),
            joining: Mutex::new(()),
        });
        if let Some(simulator) = tree.runtime.simulator() {
            simulator.add(Arc::downgrade(&tree) as Weak<dyn Actor>);
        }
        tree
    }

    pub(crate) fn runner_name(&self) -> String {
        format!("{}:runner", self.name)
    }

    fn runner_role(&self) -> Role {
        Role { runtime: self.runtime.clone(), owner: None, duty: Duty::Hooks }
    }

    /// Sees to it that somebody works through the agenda.
    pub(crate) fn staff_up(self: &Arc<Self>, node: &Arc<Node>) {
        let mut staff = self.staff.lock();
        if self.runtime.simulator().is_some() || std::mem::replace(&mut staff.hired, true) {
            return;
        }
        let tree = self.clone();
        let hired =
            threads::spawn(format!("{}:keeper", self.name), move || tree.keep_until_finished())
                .map(|keeper| staff.keeper = Some(keeper))
                .and_then(|()| self.hire_runner(&mut staff, 0));
        drop(staff);
        if let Err(error) = hired {
            // The tree must stop all the same, so the caller walks it.
            self.fail(&node.root(), Phase::Init, error.into());
            self.run(0);
        }
    }

    /// Spawns a runner. The one before it is stuck, and is let go.
    pub(crate) fn hire_runner(
        self: &Arc<Self>,
        staff: &mut Staff,
        number: u64,
    ) -> Result<(), ServiceError> {
        let tree = self.clone();
        staff.runner = None;
        staff.runner = Some(threads::spawn(self.runner_name(), move || tree.run(number))?);
        Ok(())
    }

    /// Works through the agenda until the tree has finished or this runner is replaced.
    pub(crate) fn run(self: &Arc<Self>, number: u64) {
        let _role = self.runner_role().enter();
        let mut watch = self.runtime.runner.watch();
        loop {
            match self.step_safely(number) {
                Progress::Made => {}
                Progress::NoneUntil(time) => {
                    watch.spin_then_sleep(self.runtime.deadline_instant(time));
                }
                Progress::Over => return,
            }
        }
    }

    fn step_safely(&self, number: u64) -> Progress {
        // Hooks are caught where they are called. This is for the destructor of a user's error.
        contain(|| self.step(number)).unwrap_or_else(|panic| {
            log_error!("a destructor in `{}` {panic}", self.name);
            Progress::Made
        })
    }

    /// Waits until `reached` holds for the agenda; then, if the tree has finished, for its threads.
    pub(crate) fn wait(
        &self,
        timeout: Duration,
        mut reached: impl FnMut(&Agenda) -> bool,
    ) -> Result<(), WaitError> {
        if self.runtime.is_current() {
            return Err(WaitError::Deadlock);
        }
        let finished = Runtime::wait(Some(&self.runtime), &self.changed, timeout, || {
            let agenda = self.agenda.lock();
            reached(&agenda).then_some(agenda.finished)
        })?;
        if finished {
            let _joining = self.joining.lock();
            // The keeper first, because it may be replacing the runner.
            let keeper = self.staff.lock().keeper.take();
            keeper.map(JoinHandle::join);
            let runner = self.staff.lock().runner.take();
            runner.map(JoinHandle::join);
        }
        Ok(())
    }

    /// Waits for an operation to end. A thread of another tree may be what that operation waits for.
    pub(crate) fn wait_for_operation(self: &Arc<Self>, operation: u64) -> Result<(), WaitError> {
        let blocked = Party::current().filter(|_| !self.runtime.is_current()).map(|party| {
            let tree = self.clone();
            let needs = move || match tree.agenda.lock().done >= operation {
                true => Needs::Nobody,
                false => Needs::All(vec![Party::runner_of(&tree.runtime)]),
            };
            let what = format!("the hooks of `{}`", self.name);
            Blocked::new(party, Awaited { what, needs: Box::new(needs) }, None)
        });
        if let Some(blocked) = &blocked {
            blocked.wake_waits_for_room();
            if blocked.is_stuck() {
                return Err(WaitError::Deadlock);
            }
        }
        self.wait(Duration::MAX, |agenda| agenda.done >= operation)
    }

    /// Logs a failure and acts on it. A service that has stopped can no longer fail its tree.
    pub(crate) fn fail(&self, node: &Arc<Node>, phase: Phase, cause: anyhow::Error) {
        let failure = Failure::new(node.path(), phase, storable(cause));
        {
            let mut agenda = self.agenda.lock();
            if !node.life.lock().retired {
                agenda.fail(node, &failure);
            }
        }
        // Printing the cause and dropping it are user code.
        let _ = contain(move || log_error!("{failure}"));
    }

    pub(crate) fn request_stop(self: &Arc<Self>, node: &Arc<Node>, request: StopRequest) {
        {
            let mut agenda = self.agenda.lock();
            node.life.lock().watched |= request.waits && !node.is_stopping();
            let is_worker = matches!(Role::duty(), Some(Duty::Worker(_)));
            let defers = is_worker && self.runtime.is_current() && !request.now;
            if node.is_root() {
                agenda.deferred = defers && (agenda.deferred || !node.is_stopping());
            }
            agenda.request_stop(node);
            if request.now {
                node.clone().walk(&mut |_, life| {
                    life.extras
                        .iter()
                        .flat_map(|x| &x.engine)
                        .for_each(|engine| engine.interrupt());
                    true
                });
            }
        }
        self.staff_up(node);
    }

    /// Adds a child. The number is that of the operation that brings it up, if it needs one.
    pub(crate) fn add_child(
        self: &Arc<Self>,
        parent: &Arc<Node>,
        service: Box<dyn Service>,
        origin: Origin,
    ) -> Result<(Arc<Node>, Option<u64>), ServiceError> {
        let mut defect = None;
        let child = Node::build(self, Place::below(parent), service, &mut defect);
        defect.map_or(Ok(()), Err)?;
        let mut agenda: MutexGuard<'_, Agenda> = self.agenda.lock();
        // A stop that lands in the middle of `init` or `start` must not make that hook fail.
        let by_own_hook = self.runtime.is_current()
            && agenda.running.as_ref().is_some_and(|running| {
                Arc::ptr_eq(&running.node, parent)
                    && matches!(running.phase, Phase::Init | Phase::Start)
            });
        if parent.is_stopping() && !by_own_hook {
            return Err(ServiceError::Stopping { path: parent.path() });
        }
        let (late, stopped_by) = {
            let mut life = parent.life.lock();
            life.extras().children.add(&child)?;
            life.grew = life.init_returned;
            (life.init_returned && !parent.is_stopping(), life.stopped_by)
        };
        if parent.is_stopping() {
            child.mark_stopping(stopped_by, parent.budget().as_ref(), self.runtime.deadline_now());
        }
        {
            let mut life = child.life.lock();
            life.origin = origin;
            life.watched = late && !self.runtime.is_current();
        }
        let operation = late.then(|| agenda.issue(&child, Step::CatchUp));
        drop(agenda);
        Ok((child, operation))
    }
}

impl Actor for Tree {
    fn step(&self, _: u64) -> bool {
        let _role = self.runner_role().enter();
        self.issue_rebuilds(&mut self.agenda.lock());
        let progress = self.step_safely(0);
        if let Progress::NoneUntil(time) = progress {
            self.agenda.lock().next_look = time;
        }
        matches!(progress, Progress::Made)
    }

    fn next_time(&self) -> Time {
        let agenda = self.agenda.lock();
        agenda.rebuilds.next_time().min(agenda.next_look)
    }
}
