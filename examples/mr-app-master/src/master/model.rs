//! The ids and inputs that the three machines share.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use crate::count::Counts;

/// A master has one job.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct TheJob;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum TaskId {
    Map(usize),
    Reduce(u32),
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct AttemptId {
    pub(crate) task: TaskId,
    /// From 0.
    pub(crate) number: u32,
}

/// An event of all three machines.
pub(crate) struct Kill;

#[derive(Clone)]
pub(crate) struct InputFile {
    pub(crate) path: Arc<Path>,
    pub(crate) size: u64,
}

/// What a task works on. It is cheap to clone.
#[derive(Clone)]
pub(crate) enum Input {
    Map { file: InputFile, partitions: u32 },
    Reduce { partition: u32, maps: Arc<[Arc<Counts>]> },
}

impl fmt::Debug for TaskId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Map(index) => write!(f, "map_{index}"),
            Self::Reduce(partition) => write!(f, "reduce_{partition}"),
        }
    }
}

impl fmt::Debug for AttemptId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}_{}", self.task, self.number)
    }
}

impl fmt::Display for Input {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Map { file, .. } => write!(f, "the map of {}", file.path.display()),
            Self::Reduce { partition, .. } => write!(f, "reducer {partition}"),
        }
    }
}
