//! One run: it injects the faults, and keeps the record that the checks read.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, HashMap};
use std::panic::{self, AssertUnwindSafe};
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::thread::{self, JoinHandle, ThreadId};
use std::time::Duration;

use creel::ServiceHandle;
use fastrand::Rng;

use crate::plan::{Fault, Injection, Site};
use crate::work::Port;

pub(crate) struct Case {
    /// The root's name. It is in each fault's message too, which sorts the log by case.
    pub(crate) name: String,
    record: Mutex<Record>,
    changed: Condvar,
}

/// No call into creel is made, and no [`Tracked`] value is dropped, under its lock.
#[derive(Default)]
pub(crate) struct Record {
    pub(crate) rng: Option<Rng>,
    pub(crate) injections: Vec<Injection>,
    pub(crate) root: Option<ServiceHandle>,
    pub(crate) ports: Vec<Arc<Port>>,
    pub(crate) outsiders: Vec<JoinHandle<()>>,
    pub(crate) stopping: bool,
    /// `stop` has returned, and hangs are over.
    pub(crate) released: bool,
    pub(crate) fired: Vec<Fired>,
    /// The errors and panics that the test's own callbacks and calls were given.
    pub(crate) handled: String,
    /// The hooks that each plain service has entered.
    pub(crate) hooks: Vec<Vec<Site>>,
    pub(crate) values: BTreeMap<Site, i64>,
    /// The names of the living threads of the tree that have run a callback.
    pub(crate) threads: HashMap<ThreadId, String>,
}

#[derive(Clone, Debug)]
pub(crate) struct Fired {
    pub(crate) site: Site,
    pub(crate) fault: Fault,
    pub(crate) message: String,
    pub(crate) thread: String,
    pub(crate) after_stop: bool,
}

/// Strikes its thread off the record when that ends.
struct Presence(Arc<Case>, ThreadId);

impl Drop for Presence {
    fn drop(&mut self) {
        self.0.change(|record| record.threads.remove(&self.1));
    }
}

thread_local! {
    static PRESENCE: RefCell<Option<Presence>> = const { RefCell::new(None) };
    static LAST_PANIC: Cell<Option<Site>> = const { Cell::new(None) };
}

impl Case {
    pub(crate) fn new(seed: u64, rng: Rng, injections: Vec<Injection>) -> Arc<Self> {
        let record = Mutex::new(Record { rng: Some(rng), injections, ..Record::default() });
        Arc::new(Self { name: format!("case-{seed}"), record, changed: Condvar::new() })
    }

    pub(crate) fn record(&self) -> MutexGuard<'_, Record> {
        self.record.lock().unwrap()
    }

    pub(crate) fn change<T>(&self, change: impl FnOnce(&mut Record) -> T) -> T {
        let answer = change(&mut self.record());
        self.changed.notify_all();
        answer
    }

    /// False if the timeout passes first.
    pub(crate) fn wait(&self, timeout: Duration, until: impl Fn(&Record) -> bool) -> bool {
        until(&self.changed.wait_timeout_while(self.record(), timeout, |r| !until(r)).unwrap().0)
    }

    /// A random number below `bound`.
    pub(crate) fn pick(&self, bound: usize) -> usize {
        self.record().rng.as_mut().unwrap().usize(..bound)
    }

    pub(crate) fn one_in(&self, odds: usize) -> bool {
        self.pick(odds) == 0
    }

    pub(crate) fn track(self: &Arc<Self>, site: Site) -> Tracked {
        *self.record().values.entry(site).or_default() += 1;
        Tracked { case: self.clone(), site }
    }

    /// A callback that can return an error passes this site.
    pub(crate) fn visit(self: &Arc<Self>, site: Site) -> anyhow::Result<()> {
        self.inject(site, true).map_or(Ok(()), |message| Err(self.error(message)))
    }

    /// A callback that cannot return an error passes this site.
    pub(crate) fn pass(self: &Arc<Self>, site: Site) {
        self.inject(site, false);
    }

    pub(crate) fn error(self: &Arc<Self>, message: String) -> anyhow::Error {
        Error { message, _tracked: self.track(Site::DropError) }.into()
    }

    pub(crate) fn handle(&self, error: &dyn std::fmt::Display) {
        self.record().handled += &format!("{error:#}\n");
    }

    /// Calls into creel as a user who handles the panics of their own keys and values.
    pub(crate) fn catch<T>(&self, call: impl FnOnce() -> T) -> Option<T> {
        let caught = panic::catch_unwind(AssertUnwindSafe(call));
        caught.map_err(|panic| self.handle(&panic.downcast::<String>().unwrap())).ok()
    }

    /// Runs `body` on a thread that is not the tree's.
    pub(crate) fn outside(self: &Arc<Self>, body: impl FnOnce() + Send + 'static) {
        let case = self.clone();
        let thread = thread::spawn(move || _ = case.catch(body));
        self.record().outsiders.push(thread);
    }

    /// Returns the message of an error.
    fn inject(self: &Arc<Self>, site: Site, can_fail: bool) -> Option<String> {
        let current = thread::current();
        let mut record = self.record();
        // Only creel's threads have names.
        if let Some(name) = current.name()
            && !record.threads.contains_key(&current.id())
        {
            record.threads.insert(current.id(), name.to_owned());
            PRESENCE.set(Some(Presence(self.clone(), current.id())));
        }
        let stopping = record.stopping;
        let is_armed = |i: &&mut Injection| i.site == site && (stopping || !i.during_stop);
        let injection = record.injections.iter_mut().filter(is_armed).find(|i| i.times > 0)?;
        if injection.skip > 0 {
            injection.skip -= 1;
            return None;
        }
        injection.times -= 1;
        let fault = match injection.fault {
            Fault::Error if !can_fail => Fault::Panic,
            fault => fault,
        };
        if fault == Fault::Panic && thread::panicking() && LAST_PANIC.get() != Some(site) {
            // A handler that panics and owns an event that panics too aborts any Rust program.
            // Values of one kind do all panic, which aborts if creel drops them in one go.
            return None;
        }
        let message = format!("injected into {} at {site:?} #{};", self.name, record.fired.len());
        let (thread, after_stop) = (current.name().unwrap_or_default().to_owned(), record.released);
        record.fired.push(Fired { site, fault, message: message.clone(), thread, after_stop });
        record.stopping |= fault == Fault::Stop;
        let root = record.root.clone().filter(|_| fault == Fault::Stop);
        drop(record);
        self.changed.notify_all();
        match fault {
            Fault::Error => return Some(message),
            Fault::Panic => {
                LAST_PANIC.set(Some(site));
                // Unlike `panic!`, this prints nothing.
                panic::resume_unwind(Box::new(message));
            }
            Fault::Hang => _ = self.wait(Duration::MAX, |record| record.released),
            Fault::Stop => root.iter().for_each(ServiceHandle::request_stop),
        }
        None
    }
}

/// A value that is counted, and whose destructor is a site.
pub(crate) struct Tracked {
    case: Arc<Case>,
    site: Site,
}

impl Tracked {
    /// Calling this makes a closure capture the whole value.
    pub(crate) fn case(&self) -> &Arc<Case> {
        &self.case
    }

    /// Drops the value early. If it panicked at the end of a function, Rust would leak what that
    /// returns.
    pub(crate) fn into_case(self) -> Arc<Case> {
        let case = self.case.clone();
        drop(self);
        case
    }
}

impl Drop for Tracked {
    fn drop(&mut self) {
        let _counted = crate::common::OnDrop(|| {
            self.case.change(|record| *record.values.entry(self.site).or_default() -= 1);
        });
        self.case.pass(self.site);
    }
}

impl std::fmt::Debug for Tracked {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.site.fmt(f)
    }
}

#[derive(Debug, thiserror::Error)]
#[error("{message}")]
struct Error {
    message: String,
    _tracked: Tracked,
}
