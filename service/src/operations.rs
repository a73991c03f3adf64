//! Which operation may go on, and which runner has it.
//!
//! An operation is one request: an init, a start, a stop or a rebuild of one subtree. It waits for
//! the earlier ones whose subtrees overlap its own. All others run side by side.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use creel_core::Time;

use crate::error::Phase;
use crate::node::Node;
use crate::step::Steps;

/// A step that is under way.
pub(crate) struct RunningStep {
    pub(crate) node: Arc<Node>,
    pub(crate) phase: Phase,
    pub(crate) since: Time,
    pub(crate) allowed: Duration,
    pub(crate) deadline: Time,
    pub(crate) is_logged_as_slow: bool,
}

pub(crate) struct Operation {
    pub(crate) top: Arc<Node>,
    /// Its own number or, for a branch, that of the request which it is a part of.
    pub(crate) request: u64,
    /// They unfold at the front.
    pub(crate) steps: Steps,
    pub(crate) running: Option<RunningStep>,
    /// When the last step's hook returned, which spares the next step reading the clock.
    pub(crate) returned: Option<Time>,
    /// The operations that have to end before this one goes on, and those that wait for this one.
    after: BTreeSet<u64>,
    before: Vec<u64>,
}

#[derive(Default)]
pub(crate) struct Operations {
    /// Those that have not ended, numbered from 1.
    all: BTreeMap<u64, Operation>,
    issued: u64,
    /// Those that wait for nothing but a runner.
    ready: VecDeque<u64>,
    /// Each runner's operation. A runner that is not here has been left behind.
    runners: BTreeMap<u64, Option<u64>>,
    free_runners: usize,
    runners_ever: u64,
    /// When an operation last ended while another was ready.
    pub(crate) last_progress: Time,
}

impl Operations {
    /// Adds an operation that begins once those of `after` have ended, and returns its number.
    pub(crate) fn add(
        &mut self,
        top: &Arc<Node>,
        steps: Steps,
        after: impl IntoIterator<Item = u64>,
    ) -> u64 {
        self.issued += 1;
        let number = self.issued;
        let after: BTreeSet<_> = after.into_iter().filter(|other| !self.is_done(*other)).collect();
        after.iter().for_each(|&other| self.get(other).before.push(number));
        let (is_ready, before, top) = (after.is_empty(), Vec::new(), top.clone());
        let operation =
            Operation { top, request: number, steps, running: None, returned: None, after, before };
        self.all.insert(number, operation);
        if is_ready {
            self.make_ready(number);
        }
        number
    }

    /// Parks a runner's operation until these branches have ended.
    pub(crate) fn fork(&mut self, runner: u64, branches: Vec<(Arc<Node>, Steps)>) {
        let Some(parent) = self.release(runner) else { return };
        self.get(parent).returned = None;
        for (top, steps) in branches {
            let (number, request) = (self.add(&top, steps, []), self.get(parent).request);
            self.get(parent).after.insert(number);
            let branch = self.get(number);
            (branch.request, branch.before) = (request, vec![parent]);
        }
    }

    /// Ends a runner's operation. The caller drops it outside the lock.
    pub(crate) fn end(&mut self, runner: u64) -> Option<Operation> {
        let number = self.release(runner)?;
        let ended = self.all.remove(&number)?;
        if !self.ready.is_empty() {
            self.last_progress = ended.top.runtime().now();
        }
        for &later in &ended.before {
            let after = &mut self.get(later).after;
            if after.remove(&number) && after.is_empty() {
                self.make_ready(later);
            }
        }
        Some(ended)
    }

    fn make_ready(&mut self, number: u64) {
        self.ready.push_back(number);
        let runtime = self.all[&number].top.runtime();
        runtime.runner.notify();
        if self.lacks_runner() { runtime.watchdog.notify() } else { runtime.note_busy() }
    }

    pub(crate) fn get(&mut self, number: u64) -> &mut Operation {
        self.all
            .get_mut(&number)
            .expect("runners and other operations name those that have not ended")
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (u64, &Operation)> {
        self.all.iter().map(|(&number, operation)| (number, operation))
    }

    pub(crate) fn find(&self, number: u64) -> Option<&Operation> {
        self.all.get(&number)
    }

    pub(crate) fn is_done(&self, number: u64) -> bool {
        !self.all.contains_key(&number)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    /// This operation and all that it waits for, directly or not.
    pub(crate) fn with_earlier(&self, number: u64) -> BTreeSet<u64> {
        let (mut found, mut next) = (BTreeSet::new(), vec![number]);
        while let Some(number) = next.pop() {
            if let Some(operation) = self.all.get(&number).filter(|_| found.insert(number)) {
                next.extend(&operation.after);
            }
        }
        found
    }

    /// Each runner that has an operation, with that operation's number.
    pub(crate) fn taken(&self) -> Vec<(u64, u64)> {
        self.runners.iter().filter_map(|(&runner, &number)| Some((runner, number?))).collect()
    }

    pub(crate) fn runner_count(&self) -> usize {
        self.runners.len()
    }

    pub(crate) fn ready_count(&self) -> usize {
        self.ready.len()
    }

    pub(crate) fn lacks_runner(&self) -> bool {
        self.free_runners == 0 && !self.ready.is_empty()
    }

    pub(crate) fn has_spare_runner(&self) -> bool {
        self.free_runners > 1
    }

    /// Counts a runner that is about to be spawned, and returns its number.
    pub(crate) fn add_runner(&mut self) -> u64 {
        (self.runners_ever, self.free_runners) = (self.runners_ever + 1, self.free_runners + 1);
        self.runners.insert(self.runners_ever, None);
        self.runners_ever
    }

    /// Forgets a runner that ends or is stuck. Another goes on with its operation.
    pub(crate) fn remove_runner(&mut self, runner: u64) {
        self.put_back(runner);
        self.free_runners -= usize::from(self.runners.remove(&runner).is_some());
    }

    pub(crate) fn has_runner(&self, runner: u64) -> bool {
        self.runners.contains_key(&runner)
    }

    /// The runner's operation. If it has none, it takes the one at this place among the ready.
    pub(crate) fn take(&mut self, runner: u64, place: usize) -> Option<u64> {
        let own = self.runners.get_mut(&runner)?;
        if own.is_none() {
            let number = self.ready.remove(place)?;
            (*own, self.free_runners) = (Some(number), self.free_runners - 1);
            if !self.ready.is_empty() {
                self.all[&number].top.runtime().watchdog.notify();
            }
        }
        *own
    }

    /// Makes the runner's operation the first of the ready ones again.
    pub(crate) fn put_back(&mut self, runner: u64) {
        self.release(runner).into_iter().for_each(|number| self.ready.push_front(number));
    }

    fn release(&mut self, runner: u64) -> Option<u64> {
        self.runners.get_mut(&runner)?.take().inspect(|_| self.free_runners += 1)
    }
}
