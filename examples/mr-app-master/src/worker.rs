//! An attempt's real work, on one of the scheduler's threads.

use std::fs::File;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use creel::{Completion, JobContext};
use fastrand::Rng;

use crate::count::{self, Counts};
use crate::master::{Assignment, AttemptId, Input, TaskId};

/// Faults to inject. They depend on the seed and the attempt's id alone, not on timing.
#[derive(Clone, Copy)]
pub(crate) struct Faults {
    pub(crate) fail_rate: f64,
    pub(crate) stall_rate: f64,
    pub(crate) seed: u64,
}

impl Faults {
    fn dice(self, id: AttemptId) -> Rng {
        let task = match id.task {
            TaskId::Map(index) => index as u64,
            TaskId::Reduce(partition) => !u64::from(partition),
        };
        let mix = |seed, part| Rng::with_seed(seed).u64(..) ^ part;
        Rng::with_seed([task, id.number.into(), 0].into_iter().fold(self.seed, mix))
    }
}

pub(crate) fn run(assignment: Assignment, done: Completion<Counts>, faults: Faults) {
    let counts = attempt(&assignment, done.context(), faults);
    done.complete(counts);
}

fn attempt(assignment: &Assignment, job: &JobContext, faults: Faults) -> Result<Counts> {
    let mut dice = faults.dice(assignment.id);
    if dice.f64() < faults.stall_rate {
        job.sleep(Duration::MAX)?;
    }
    let fails_at = (dice.f64() < faults.fail_rate).then(|| dice.f64());
    let survive = |progress: f64| {
        ensure!(fails_at.is_none_or(|at| progress < at), "injected failure");
        Ok(job.checkpoint()?)
    };
    let beat = |progress| survive(progress).and_then(|()| assignment.heartbeat(progress));

    let counts = match &assignment.input {
        Input::Map { file, partitions } => count::map(
            File::open(&file.path).context("cannot open it")?,
            file.size,
            *partitions,
            beat,
        ),
        Input::Reduce { partition, maps } => count::reduce(maps, *partition, beat),
    }?;
    survive(1.0)?;
    Ok(counts)
}
