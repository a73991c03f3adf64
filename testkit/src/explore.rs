use std::{error, fmt};

/// Runs `scenario` with each seed in turn, and stops at the first that returns an error or panics.
///
/// The scenario builds its tree afresh and gives the seed to
/// [`Simulation::with_seed`](crate::Simulation::with_seed). Calling it again with the seed that
/// failed replays the run, unless it has randomness of its own, such as the order of a `HashMap`.
///
/// # Panics
///
/// If there are no seeds, because that would pass without trying anything.
#[track_caller]
pub fn explore(
    seeds: impl IntoIterator<Item = u64>,
    mut scenario: impl FnMut(u64) -> anyhow::Result<()>,
) -> Result<(), FailedSeed> {
    let mut seeds = seeds.into_iter().peekable();
    assert!(seeds.peek().is_some(), "there are no seeds to explore");
    seeds.try_for_each(|seed| {
        creel_core::catch(|| scenario(seed)).map_err(|cause| FailedSeed { seed, cause })
    })
}

/// The first seed with which a scenario failed.
#[non_exhaustive]
pub struct FailedSeed {
    /// The seed.
    pub seed: u64,
    /// The scenario's error, or its [`Panic`](creel_core::Panic).
    pub cause: anyhow::Error,
}

impl fmt::Display for FailedSeed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "seed {} failed", self.seed)
    }
}

/// Plain text, because this is what `unwrap` prints.
impl fmt::Debug for FailedSeed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{self}: {:#}", self.cause)
    }
}

impl error::Error for FailedSeed {
    fn source(&self) -> Option<&(dyn error::Error + 'static)> {
        Some(self.cause.as_ref())
    }
}
