//! What a job's handles, its attempt and the scheduler share.

use std::any::Any;
use std::mem;
use std::sync::Arc;
use std::time::Duration;

use creel_core::sync::Ordering::{Release, SeqCst};
use creel_core::sync::{AtomicBool, AtomicU8, AtomicU64, Instant, Mutex};
use creel_core::{Cause, Panic, Reason, Signal, Stage, WaitError, catch, contain};
use creel_state::State;
use creel_tasks::pool::Pool;

use crate::job::Work;
use crate::ledger::Ledger;
use crate::{Completion, JobContext, JobError, JobId, JobInfo, JobState};

/// The ledger writes the atomics under the pool's lock, but for `has_callback`, `awaited_at_gate`
/// and those of progress; anybody reads them.
pub(crate) struct Record<B: ?Sized = dyn Body> {
    pub(crate) id: JobId,
    pub(crate) pool: Arc<Pool<Ledger>>,
    state: AtomicU8,
    pub(crate) paused: AtomicBool,
    /// It is cancelled because a stop left it undone.
    pub(crate) abandoned: AtomicBool,
    /// A listener has yet to hear of the latest progress.
    pub(crate) progress_is_news: AtomicBool,
    pub(crate) has_callback: AtomicBool,
    /// Somebody waits for it on the gate's signal.
    awaited_at_gate: AtomicBool,
    pub(crate) attempts: AtomicU64,
    /// The bits of an `f64`.
    pub(crate) progress: AtomicU64,
    /// Notified when the state becomes final, on a resume, and when the stop comes.
    changed: Signal,
    pub(crate) body: B,
}

impl<T> Record<Typed<T>> {
    pub(crate) fn new(id: JobId, pool: Arc<Pool<Ledger>>, work: Work<T>) -> Arc<Self> {
        let parts = Parts {
            work: Some(work),
            result: None,
            callback: None,
            delivered: false,
            cause: Cause::current(),
        };
        Arc::new(Record {
            id,
            pool,
            state: AtomicU8::new(JobState::Inited as u8),
            paused: AtomicBool::new(false),
            abandoned: AtomicBool::new(false),
            progress_is_news: AtomicBool::new(false),
            has_callback: AtomicBool::new(false),
            awaited_at_gate: AtomicBool::new(false),
            attempts: AtomicU64::new(0),
            progress: AtomicU64::new(0),
            changed: Signal::default(),
            body: Typed(Mutex::new(parts)),
        })
    }
}

impl Record {
    pub(crate) fn state(&self) -> JobState {
        JobState::ALL[usize::from(self.state.load(SeqCst))]
    }

    pub(crate) fn set_state(&self, state: JobState) {
        if state.is_final() {
            self.state.store(state as u8, SeqCst);
            self.wake_waiters();
        } else {
            self.state.store(state as u8, Release);
        }
    }

    pub(crate) fn wake_waiters(&self) {
        self.changed.notify();
        if self.awaited_at_gate.load(SeqCst) {
            self.pool.gate.changed.notify();
        }
    }

    /// Calls `wait` with the signal to sleep on, the time that is left, and what to poll.
    ///
    /// An overrun halts the scheduler without its lock, and tells only the gate's signal. So a wait
    /// moves there once the stop has come.
    pub(crate) fn wait_until(
        &self,
        timeout: Duration,
        is_over: impl Fn() -> bool,
        wait: impl Fn(&Signal, Duration, &dyn Fn() -> Option<bool>) -> Result<bool, WaitError>,
    ) -> Result<(), WaitError> {
        if is_over() {
            return Ok(());
        }
        let (gate, began) = (&self.pool.gate, Instant::now());
        // A simulation polls after each step, and has another clock.
        let is_real = || gate.runtime().is_none_or(|runtime| runtime.simulator().is_none());
        let must_move = || (gate.stage() != Stage::Open && is_real()).then_some(false);
        if !wait(&self.changed, timeout, &|| is_over().then_some(true).or_else(must_move))? {
            self.awaited_at_gate.store(true, SeqCst);
            let left = timeout.saturating_sub(began.elapsed());
            wait(&gate.changed, left, &|| is_over().then_some(true))?;
        }
        Ok(())
    }

    pub(crate) fn info(&self) -> JobInfo {
        JobInfo {
            id: self.id.clone(),
            state: self.state(),
            attempts: self.attempts.load(SeqCst).try_into().unwrap_or(u32::MAX),
            progress: f64::from_bits(self.progress.load(SeqCst)),
        }
    }

    /// Why a job that has ended has no result of its own, if it has none.
    pub(crate) fn interruption(&self) -> Option<JobError> {
        match self.state() {
            JobState::Cancelled if self.abandoned.load(SeqCst) => Some(JobError::Stopped),
            JobState::Cancelled => Some(JobError::Cancelled),
            JobState::TimedOut => Some(JobError::TimedOut),
            _ => None,
        }
    }

    pub(crate) fn typed<T: 'static>(&self) -> &Typed<T> {
        (&self.body as &dyn Any).downcast_ref().expect("a job's handles have its type")
    }
}

/// How an attempt has ended, as far as is known. Of two verdicts on one attempt the greater counts.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Verdict {
    Failed,
    Panicked,
    Succeeded,
}

/// A job's typed half. All of these run user code.
pub(crate) trait Body: Any + Send + Sync {
    fn attempt(&self, cx: &JobContext) -> Verdict;
    /// The state is final: gives the outcome to the callback, and drops the closure.
    fn deliver(&self, record: &Record);
}

type Callback<T> = Box<dyn FnOnce(Result<T, JobError>) -> anyhow::Result<()> + Send>;

/// Its lock is taken under no other, and values are dropped outside it.
pub(crate) struct Typed<T>(Mutex<Parts<T>>);

struct Parts<T> {
    work: Option<Work<T>>,
    result: Option<anyhow::Result<T>>,
    callback: Option<Callback<T>>,
    delivered: bool,
    /// What the callback is traced to: the last attempt or, before one, the submitter.
    cause: Cause,
}

impl<T> Typed<T> {
    /// Keeps an attempt's result, in place of an earlier error, unless the job has ended without it.
    pub(crate) fn keep(&self, record: &Record, result: anyhow::Result<T>) -> Verdict {
        let verdict = match &result {
            Ok(_) => Verdict::Succeeded,
            Err(error) if error.is::<Panic>() => Verdict::Panicked,
            Err(_) => Verdict::Failed,
        };
        if let Err(error) = &result
            && !record.state().is_final()
            && !record.pool.gate.is_halted()
        {
            let _ = contain(|| log::warn!("job `{}` failed: {error:#}", record.id));
        }
        let mut result = Some(result);
        let mut parts = self.0.lock();
        if !record.state().is_final() && !matches!(parts.result, Some(Ok(_))) {
            mem::swap(&mut parts.result, &mut result);
        }
        drop(parts);
        log_panic(record, || drop(result));
        verdict
    }

    /// The outcome of a job whose state is final. Only the one owner of the handle takes it.
    pub(crate) fn take_outcome(&self, record: &Record) -> Result<T, JobError> {
        let result = self.0.lock().result.take();
        match (record.interruption(), result) {
            (Some(interruption), result) => {
                log_panic(record, || drop(result));
                Err(interruption)
            }
            (None, Some(result)) => result.map_err(JobError::Failed),
            (None, None) => Err(JobError::CompletionDropped),
        }
    }

    fn call(&self, record: &Record, callback: Callback<T>) {
        let cause = self.0.lock().cause;
        let called = cause.during(|| catch(|| callback(self.take_outcome(record))));
        let Err(error) = called else { return };
        let error = error.context(format!("the callback of job `{}`", record.id));
        match record.pool.service() {
            Some(service) => service.fail(error),
            None => log_panic(record, || log::error!("{error:#}")),
        }
    }

    pub(crate) fn set_callback(&self, record: &Record, callback: Callback<T>) {
        let mut parts = self.0.lock();
        record.has_callback.store(true, SeqCst);
        if record.state().is_final() {
            drop(parts);
            self.call(record, callback);
        } else {
            parts.callback = Some(callback);
        }
    }
}

impl<T: Send + 'static> Body for Typed<T> {
    fn attempt(&self, cx: &JobContext) -> Verdict {
        let work = {
            let mut parts = self.0.lock();
            parts.cause = Cause::current();
            parts.work.take()
        };
        let result = match work {
            // It was cancelled as it began.
            None => return Verdict::Failed,
            Some(Work::Once(work)) => catch(|| work(cx)),
            Some(Work::Many(mut work)) => {
                let result = catch(|| work(cx));
                let mut work = Some(Work::Many(work));
                let mut parts = self.0.lock();
                if !parts.delivered {
                    parts.work = work.take();
                }
                drop(parts);
                log_panic(&cx.0, || drop(work));
                result
            }
            Some(Work::Detached(hand_off)) => match catch(|| hand_off(Completion::new(cx))) {
                // The completion has the verdict.
                Ok(()) => return Verdict::Failed,
                Err(error) => Err(without_completion(&cx.0, error)),
            },
        };
        self.keep(&cx.0, result)
    }

    fn deliver(&self, record: &Record) {
        let (work, callback) = {
            let mut parts = self.0.lock();
            parts.delivered = true;
            (parts.work.take(), parts.callback.take())
        };
        log_panic(record, || drop(work));
        if let Some(callback) = callback {
            self.call(record, callback);
        }
    }
}

/// A failed send hands its value back, so a hand-off's error may hold the completion, and the job
/// that keeps the error would never end. If the completion is still alive, this drops the error and
/// returns its messages, with the reason if it is a refusal.
#[cold]
fn without_completion(record: &Record, error: anyhow::Error) -> anyhow::Error {
    if error.is::<Panic>() || !record.pool.lock().plan.is_held_twice(record.id.number) {
        return error;
    }
    let copy = contain(|| {
        let root = error.root_cause();
        let reason = root.downcast_ref::<Reason>().copied();
        let root = reason.map_or_else(|| anyhow::Error::msg(root.to_string()), Into::into);
        error.chain().rev().skip(1).fold(root, |cause, link| cause.context(link.to_string()))
    });
    log_panic(record, || drop(error));
    copy.unwrap_or_else(|panic| panic)
}

/// A job's own values are never fatal to the scheduler.
fn log_panic(record: &Record, code: impl FnOnce()) {
    if let Err(panic) = contain(code) {
        log::error!("a destructor in job `{}` {panic}", record.id);
    }
}
