use std::fmt;
use std::str::FromStr;

use smol_str::SmolStr;

use crate::state::JobState;

/// A job's group and a number that its scheduler never uses again. It prints and parses as
/// `group_17`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct JobId {
    pub(crate) group: SmolStr,
    pub(crate) number: u64,
}

impl JobId {
    /// The group's name.
    pub fn group(&self) -> &str {
        &self.group
    }

    /// The number. It grows with each job that the scheduler accepts, in whichever group.
    pub fn number(&self) -> u64 {
        self.number
    }
}

impl fmt::Display for JobId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}_{}", self.group, self.number)
    }
}

impl FromStr for JobId {
    type Err = InvalidJobId;

    fn from_str(text: &str) -> Result<Self, InvalidJobId> {
        let id = text.rsplit_once('_').and_then(|(group, number)| {
            Some(JobId { group: group.into(), number: number.parse().ok()? })
        });
        id.ok_or_else(|| InvalidJobId(text.to_owned()))
    }
}

/// This text is not a [`JobId`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not a job id, which is a group's name, `_` and a number")]
pub struct InvalidJobId(String);

/// A snapshot of a job that is under way or in the history.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct JobInfo {
    /// Its id.
    pub id: JobId,
    /// Its state.
    pub state: JobState,
    /// How many attempts have begun.
    pub attempts: u32,
    /// What it last said of its progress, from 0 to 1.
    pub progress: f64,
}
