//! What became of each item that was offered to one engine.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use crate::case::{Case, Stage};
use crate::common::OnDrop;

/// Names an event, a task, a job or a registration.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Id(pub(crate) u64);

impl Id {
    pub(crate) fn new() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self(NEXT.fetch_add(1, Relaxed))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum End {
    Ran,
    Merged,
    Cancelled,
    /// It was given to `on_unfinished`.
    HandedOver,
}

/// One item's history. Each entry has the stage that the case was in.
#[derive(Clone, Debug, Default)]
pub(crate) struct History {
    /// `None` if the submission panicked, before or after it took effect.
    pub(crate) is_accepted: Option<bool>,
    pub(crate) attempts: Vec<Stage>,
    pub(crate) ends: Vec<(End, Stage)>,
    /// When `on_unfinished` returned `Ok`.
    pub(crate) saved: Option<Stage>,
    pub(crate) terms: Terms,
}

/// What is special about an item.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Terms {
    /// `None` for an item that has no attempts apart from its end.
    pub(crate) max_attempts: Option<usize>,
    /// It can be replaced, cancelled or finished without a callback that tells the test.
    pub(crate) may_end_unseen: bool,
    /// Its delay is longer than the stop's budget.
    pub(crate) is_far: bool,
    /// A timer that is not due is no unfinished work.
    pub(crate) is_timer: bool,
    /// The job's outcome was `Stopped`.
    pub(crate) was_stopped: bool,
}

/// What the test has seen of one engine's work.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Counts {
    pub(crate) accepted: u64,
    pub(crate) finished: u64,
    /// `None` without a merge function.
    pub(crate) merged: Option<u64>,
    pub(crate) cancelled: u64,
    pub(crate) reported: u64,
    /// Calls that panicked, before or after they took effect.
    pub(crate) unsure: u64,
    /// Jobs without a callback, whose end the test does not see.
    pub(crate) unwatched: u64,
    /// Items that `on_unfinished` has saved.
    pub(crate) saved: u64,
    /// What the callbacks for timers and for machines have failed to save.
    pub(crate) lost_timers: u64,
    pub(crate) lost_machines: u64,
}

#[derive(Clone)]
pub(crate) struct Ledger {
    case: Arc<Case>,
    /// Nothing else is locked or called under this lock.
    entries: Arc<Mutex<(Counts, BTreeMap<Id, History>)>>,
}

impl Ledger {
    pub(crate) fn new(case: &Arc<Case>) -> Self {
        Self { case: case.clone(), entries: Arc::default() }
    }

    pub(crate) fn add(&self, count: impl FnOnce(&mut Counts) -> &mut u64) {
        *count(&mut self.entries.lock().unwrap().0) += 1;
    }

    pub(crate) fn counts(&self) -> Counts {
        self.entries.lock().unwrap().0
    }

    pub(crate) fn histories(&self) -> BTreeMap<Id, History> {
        self.entries.lock().unwrap().1.clone()
    }

    pub(crate) fn stage(&self) -> Stage {
        self.case.record().stage
    }

    fn note(&self, id: Id, change: impl FnOnce(&mut History, Stage)) {
        let stage = self.stage();
        change(self.entries.lock().unwrap().1.entry(id).or_default(), stage);
    }

    pub(crate) fn set_terms(&self, id: Id, change: impl FnOnce(&mut Terms)) {
        self.note(id, |history, _| change(&mut history.terms));
    }

    /// Records a submission, and then drops what was refused.
    pub(crate) fn submitted<T, E>(&self, id: Id, outcome: Result<T, E>) -> Option<T> {
        self.answered(id, outcome.is_ok());
        outcome.inspect(|_| self.add(|counts| &mut counts.accepted)).ok()
    }

    pub(crate) fn answered(&self, id: Id, is_accepted: bool) {
        self.note(id, |history, _| history.is_accepted = Some(is_accepted));
    }

    pub(crate) fn attempt(&self, id: Id) {
        self.note(id, |history, stage| history.attempts.push(stage));
    }

    /// Records an end that is in none of the [`Counts`].
    pub(crate) fn note_end(&self, id: Id, end: End) {
        self.note(id, |history, stage| history.ends.push((end, stage)));
    }

    pub(crate) fn finished(&self, id: Id) {
        self.note_end(id, End::Ran);
        self.add(|counts| &mut counts.finished);
    }

    pub(crate) fn cancelled(&self, id: Id) {
        self.note_end(id, End::Cancelled);
        self.add(|counts| &mut counts.cancelled);
    }

    /// The body of an `on_unfinished` callback, in which `save` may fail, panic or hang.
    pub(crate) fn hand_over(
        &self,
        id: Id,
        save: impl FnOnce() -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        self.note_end(id, End::HandedOver);
        save()?;
        self.note(id, |history, stage| history.saved = Some(stage));
        self.add(|counts| &mut counts.saved);
        Ok(())
    }

    /// As [`hand_over`](Self::hand_over), for a machine or for a timer that is not due.
    pub(crate) fn hand_over_state(
        &self,
        lost: fn(&mut Counts) -> &mut u64,
        save: impl FnOnce() -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let is_lost = std::cell::Cell::new(true);
        let _counted = OnDrop(|| _ = is_lost.get().then(|| self.add(lost)));
        save().inspect(|()| is_lost.set(false))
    }
}
