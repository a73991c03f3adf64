use std::any::TypeId;
use std::fmt;
use std::sync::Arc;

use creel_core::{Time, one_line};

use crate::Entry;

/// What a [`Recorder`](crate::Recorder) had kept at one moment, in the order in which it began.
///
/// It prints as a table with a line for each entry: id, time, engine, text and cause.
#[derive(Clone)]
pub struct Recording {
    /// Ids are consecutive. Causes are looked up here, whatever has been filtered out.
    all: Arc<Vec<Entry>>,
    /// Indices into `all`.
    chosen: Vec<usize>,
    pub(crate) gap: Option<Arc<Gap>>,
    pub(crate) simulated: bool,
    pub(crate) taken: Time,
}

impl Recording {
    pub(crate) fn new(all: Vec<Entry>, gap: Option<Gap>, simulated: bool, taken: Time) -> Self {
        let gap = gap.map(Arc::new);
        Self { chosen: (0..all.len()).collect(), all: Arc::new(all), gap, simulated, taken }
    }

    /// The entries, in order.
    pub fn entries(&self) -> impl DoubleEndedIterator<Item = &Entry> + ExactSizeIterator {
        self.chosen.iter().map(|&index| &self.all[index])
    }

    /// The entry that caused `entry`, even if it is filtered out, unless it has been cleared.
    pub fn cause_of(&self, entry: &Entry) -> Option<&Entry> {
        let index = entry.cause()?.checked_sub(self.all.first()?.id())?;
        self.all.get(usize::try_from(index).ok()?)
    }

    /// Only the entries that `keep` accepts.
    #[must_use]
    pub fn filter(&self, mut keep: impl FnMut(&Entry) -> bool) -> Recording {
        let chosen = self.chosen.iter().copied().filter(|&index| keep(&self.all[index])).collect();
        Recording { all: self.all.clone(), chosen, gap: self.gap.clone(), ..*self }
    }

    /// Only the entries of type `E`.
    #[must_use]
    pub fn of_type<E: 'static>(&self) -> Recording {
        self.filter(|entry| entry.type_id == TypeId::of::<E>())
    }

    /// Only the entries of the engine at this full path.
    #[must_use]
    pub fn of_engine(&self, path: &str) -> Recording {
        self.filter(|entry| entry.engine() == path)
    }
}

impl fmt::Display for Recording {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let widths = self.entries().map(|entry| entry.engine().chars().count());
        let width = widths.max().unwrap_or(0).min(80);
        for entry in self.entries() {
            let (engine, text) = (one_line(entry.engine()), one_line(&entry.to_string()));
            let time = format!("{}s", entry.began().as_micros() as f64 / 1e6);
            write!(f, "{:>4} {time:>9}  {engine:width$}  {text}", entry.id())?;
            match entry.cause() {
                Some(cause) => writeln!(f, "  (from {cause})")?,
                None => writeln!(f)?,
            }
        }
        self.gap.iter().try_for_each(|gap| writeln!(f, "incomplete: {gap}"))
    }
}

impl fmt::Debug for Recording {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.entries().map(Entry::to_string)).finish()
    }
}

/// What a recording lacks.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Gap {
    /// The recorder's [limit](crate::RecorderBuilder::limit) was passed.
    #[error("the recorder's limit is {limit} entries, and {dropped} more were dropped")]
    Truncated {
        /// How many entries were kept.
        limit: usize,
        /// How many came after them.
        dropped: u64,
    },
    /// A label or key function panicked, so an entry has neither.
    #[error("the label or key function of `{type_name}` {panic}")]
    Undescribed {
        /// The type that the function is for.
        type_name: &'static str,
        /// The first panic.
        panic: String,
    },
}

/// A recording does not hold all that happened.
#[derive(thiserror::Error)]
#[error("the recording is incomplete: {gap}")]
#[non_exhaustive]
pub struct Incomplete {
    /// What it lacks.
    pub gap: Gap,
    /// What there is. It prints and draws, with a note of the gap, but fails every assertion.
    pub partial: Recording,
}

/// Without the entries, because this is what `unwrap` prints.
impl fmt::Debug for Incomplete {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
