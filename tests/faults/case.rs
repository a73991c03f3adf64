//! One run: it injects the faults, and keeps the record that the checks read.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};
use std::panic::{self, AssertUnwindSafe};
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::thread::{self, JoinHandle, ThreadId};
use std::time::Duration;

use creel::{ServiceContext, ServiceHandle};
use fastrand::Rng;

use crate::plan::{Fault, Injection, Plan, Site};
use crate::work::Port;

pub(crate) struct Case {
    /// The root's name. It is in each fault's message too, which sorts the log by case.
    pub(crate) name: String,
    pub(crate) plan: Plan,
    record: Mutex<Record>,
    changed: Condvar,
}

/// No call into creel is made, and no tracked value is dropped, under its lock.
#[derive(Default)]
pub(crate) struct Record {
    pub(crate) rng: Option<Rng>,
    pub(crate) injections: Vec<Injection>,
    pub(crate) root: Option<ServiceHandle>,
    pub(crate) ports: Vec<Arc<Port>>,
    pub(crate) outsiders: Vec<JoinHandle<()>>,
    pub(crate) stopping: bool,
    /// A child of the root, which is stopping exactly when the root is.
    pub(crate) witness: Option<ServiceContext>,
    pub(crate) stage: Stage,
    /// How many calls hang, apart from those that no deadline may depend on.
    pub(crate) hanging: usize,
    /// How many slow calls are running.
    pub(crate) slow: usize,
    /// Counts the visits of sites, apart from those that a periodic timer makes, and a blocked
    /// submitter, which tries again whenever another case wakes all waits.
    pub(crate) progress: u64,
    pub(crate) fired: Vec<Fired>,
    /// The errors and panics that the test's own callbacks and calls were given.
    pub(crate) handled: String,
    /// The hooks that each plain service has entered.
    pub(crate) hooks: Vec<Vec<Site>>,
    /// What has run at the same time, and may not unless a deadline has passed.
    pub(crate) overlaps: Vec<&'static str>,
    pub(crate) values: BTreeMap<Site, i64>,
    /// The names of the living threads of the tree that have run a callback.
    pub(crate) threads: HashMap<ThreadId, String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Stage {
    #[default]
    Running,
    /// `stop` has returned, and the thread that writes the log goes on.
    Returned,
    /// All hangs are over.
    Released,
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
}

impl Case {
    pub(crate) fn new(seed: u64, rng: Rng, plan: Plan) -> Arc<Self> {
        let injections = plan.injections.clone();
        let record = Mutex::new(Record { rng: Some(rng), injections, ..Record::default() });
        Arc::new(Self { name: format!("case-{seed}"), plan, record, changed: Condvar::new() })
    }

    pub(crate) fn record(&self) -> MutexGuard<'_, Record> {
        self.record.lock().unwrap()
    }

    pub(crate) fn change<T>(&self, change: impl FnOnce(&mut Record) -> T) -> T {
        let answer = change(&mut self.record());
        self.changed.notify_all();
        answer
    }

    pub(crate) fn read<T>(&self, read: impl FnOnce(&Record) -> T) -> T {
        read(&self.record())
    }

    pub(crate) fn is_root_stopping(&self) -> bool {
        let (stopping, witness) = self.read(|record| (record.stopping, record.witness.clone()));
        witness.map_or(stopping, |witness| witness.is_stopping())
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

    /// A callback that can return an error passes this site.
    pub(crate) fn visit(self: &Arc<Self>, site: Site) -> anyhow::Result<()> {
        self.inject(site, true).map_or(Ok(()), |message| Err(self.error(message)))
    }

    /// A callback that cannot return an error passes this site.
    pub(crate) fn pass(self: &Arc<Self>, site: Site) {
        self.inject(site, false);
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
        let is_idling = matches!(
            site,
            Site::TimerFunction | Site::DropEvent | Site::KeyEq | Site::GroupFactory
        );
        record.progress += u64::from(!is_idling);
        let writes_log = current.name() == Some("creel:log");
        // Only creel's threads have names.
        if let Some(name) = current.name().filter(|_| !writes_log)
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
        if fault == Fault::Panic && thread::panicking() {
            // A destructor that panics during another panic aborts any Rust program.
            return None;
        }
        let message = format!("injected into {} at {site:?} #{};", self.name, record.fired.len());
        let thread = current.name().unwrap_or_default().to_owned();
        let after_stop = record.stage != Stage::Running;
        record.fired.push(Fired { site, fault, message: message.clone(), thread, after_stop });
        let stops = matches!(fault, Fault::Stop | Fault::StopNow);
        record.stopping |= stops;
        record.hanging += usize::from(fault == Fault::Hang && !writes_log);
        record.slow += usize::from(fault == Fault::Slow);
        let root = record.root.clone().filter(|_| stops);
        drop(record);
        self.changed.notify_all();
        match fault {
            Fault::Error => return Some(message),
            Fault::Panic => {
                // Unlike `panic!`, this prints nothing.
                panic::resume_unwind(Box::new(message));
            }
            Fault::Hang => {
                let until = if writes_log { Stage::Returned } else { Stage::Released };
                self.wait(Duration::MAX, |record| record.stage >= until);
            }
            Fault::Slow => {
                // The longest is one that a sample is sure to see.
                thread::sleep(Duration::from_millis([1, 3, 3, 30][self.pick(4)]));
                self.record().slow -= 1;
            }
            Fault::StopNow => root.iter().for_each(ServiceHandle::request_stop_now),
            Fault::Stop => root.iter().for_each(ServiceHandle::request_stop),
        }
        None
    }
}
