//! Finds the attempts that a fresh twin would be likely to beat.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;
use creel::{DispatcherHandle, Local};

use super::launcher::Launcher;
use super::model::{AttemptId, Input};
use super::task::{Speculate, ToTask};

const PERIOD: Duration = Duration::from_millis(250);
/// Below this, being slow is noise.
const MIN_AGE: Duration = Duration::from_secs(1);

/// Attempts that should take about as long as each other. So a large file is never a straggler
/// for being slower than small ones.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Class {
    Reduce,
    /// The number of bits in the file's size. Files of under a MiB are all alike.
    Map(u32),
}

impl Class {
    pub(super) fn of(input: &Input) -> Self {
        match input {
            Input::Map { file, .. } => Self::Map(file.size.max(1 << 19).ilog2() + 1),
            Input::Reduce { .. } => Self::Reduce,
        }
    }
}

struct Run {
    class: Class,
    since: Duration,
    progress: f64,
}

#[derive(Default)]
pub(super) struct Speculator {
    /// Those that have not been named as stragglers yet.
    running: BTreeMap<AttemptId, Run>,
    /// The total time and the number of the attempts that have finished.
    finished: BTreeMap<Class, (Duration, u32)>,
}

struct FindStragglers;

impl Speculator {
    /// A twin only gets a slot that nothing else wants.
    pub(super) fn register(events: &DispatcherHandle, launcher: Launcher) -> Result<Local<Self>> {
        let speculator = events.local(Self::default());
        events.on_with(speculator, move |speculator, FindStragglers, cx| {
            for id in speculator.take_stragglers(cx.now(), launcher.idle_slots()) {
                cx.post(ToTask::new(id.task, Speculate(id)))?;
            }
            Ok(())
        });
        events.post_every(PERIOD, || FindStragglers)?;
        Ok(speculator)
    }

    pub(super) fn started(&mut self, id: AttemptId, class: Class, now: Duration) {
        self.running.insert(id, Run { class, since: now, progress: 0.0 });
    }

    pub(super) fn progressed(&mut self, id: AttemptId, progress: f64) {
        self.running.entry(id).and_modify(|run| run.progress = progress);
    }

    pub(super) fn finished(&mut self, id: AttemptId, now: Duration) {
        if let Some(run) = self.running.remove(&id) {
            let (total, count) = self.finished.entry(run.class).or_default();
            (*total, *count) = (*total + (now - run.since), *count + 1);
        }
    }

    pub(super) fn forget(&mut self, id: AttemptId) {
        self.running.remove(&id);
    }

    /// The mean time of this class or, failing that, of the next larger files.
    fn usual_time(&self, class: Class) -> Option<Duration> {
        let (&found, &(total, count)) = self.finished.range(class..).next()?;
        ((found == Class::Reduce) == (class == Class::Reduce)).then(|| total / count)
    }

    /// A straggler has taken twice the usual time, and at its pace needs more than that time again.
    fn take_stragglers(&mut self, now: Duration, most: usize) -> Vec<AttemptId> {
        let straggles = |run: &Run| {
            let age = now - run.since;
            self.usual_time(run.class).is_some_and(|usual| {
                age > MIN_AGE.max(2 * usual)
                    && age.as_secs_f64() * (1.0 - run.progress) > usual.as_secs_f64() * run.progress
            })
        };
        let found = self.running.iter().filter(|(_, run)| straggles(run)).map(|(&id, _)| id);
        let found: Vec<_> = found.take(most).collect();
        found.iter().for_each(|&id| self.forget(id));
        found
    }
}
