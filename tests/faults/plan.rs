//! Where faults can be injected, and which ones a seed picks.

use fastrand::Rng;

macro_rules! sites {
    ($($site:ident),+ $(,)?) => {
        /// A kind of callback, or the destructor of a kind of value.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub(crate) enum Site { $($site),+ }

        pub(crate) const SITES: &[Site] = &[$(Site::$site),+];
    };
}

sites! {
    Init, Start, Drain, Stop, Thread, Listener, Factory,
    Handler, OwningHandler, LoggingHandler, RouterCreate, RouterHook, RouterLate, RouterFinish,
    TimerFunction,
    ExecuteProcessor, OnError, DelayProcessor, Merge, OnGiveUp, OnExpire, OnUnfinished,
    KeyHash, KeyEq, KeyClone,
    Job, HandOff, Completion, OnComplete, JobListener, GroupFactory,
    DropService, DropListener, DropHandler, DropMachine, DropCallback, DropEvent, DropTask, DropKey,
    DropJob, DropResult, DropError,
}

/// The kinds of services that a tree is made of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Dispatcher,
    Execute,
    Delay,
    Monitor,
    Scheduler,
    Plain,
    Supervisor,
}

pub(crate) const ENGINES: [Kind; 5] =
    [Kind::Dispatcher, Kind::Execute, Kind::Delay, Kind::Monitor, Kind::Scheduler];

impl Site {
    /// A kind of service without which this site is never reached.
    pub(crate) fn needs(self, rng: &mut Rng) -> Kind {
        use Site::*;
        match self {
            Init | Start | Drain | Stop | Thread | DropService => Kind::Plain,
            Factory => Kind::Supervisor,
            Handler | OwningHandler | LoggingHandler | RouterCreate | RouterHook | RouterLate
            | RouterFinish | TimerFunction | DropHandler | DropMachine | DropEvent => {
                Kind::Dispatcher
            }
            ExecuteProcessor | OnError => Kind::Execute,
            DelayProcessor | Merge | OnGiveUp => Kind::Delay,
            OnExpire => Kind::Monitor,
            Job | HandOff | Completion | OnComplete | JobListener | GroupFactory | DropJob
            | DropResult => Kind::Scheduler,
            _ => ENGINES[rng.usize(..ENGINES.len())],
        }
    }

    pub(crate) fn is_destructor(self) -> bool {
        self >= Site::DropService
    }

    /// Whether the documentation says that this fault is logged and fails nothing.
    pub(crate) fn is_only_logged(self, fault: Fault) -> bool {
        use Site::*;
        match self {
            DelayProcessor => fault == Fault::Error,
            Listener | DropListener | LoggingHandler | JobListener | DropError => true,
            Job | HandOff | Completion | DropJob | DropResult => true,
            _ => false,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Fault {
    /// At a site that cannot return an error, it is a panic.
    Error,
    Panic,
    /// Lasts until `stop` has returned.
    Hang,
    Stop,
}

pub(crate) const FAULTS: [Fault; 4] = [Fault::Error, Fault::Panic, Fault::Hang, Fault::Stop];

/// A fault at some consecutive visits of a site.
#[derive(Clone, Debug)]
pub(crate) struct Injection {
    pub(crate) site: Site,
    pub(crate) fault: Fault,
    pub(crate) skip: u32,
    pub(crate) times: u32,
    /// It waits for the stop, when values take their rarer paths.
    pub(crate) during_stop: bool,
}

/// Consecutive seeds go through each fault at each site. Half of them add up to two others.
pub(crate) fn injections(seed: u64, rng: &mut Rng) -> Vec<Injection> {
    let pairs = SITES.len() * FAULTS.len();
    let others = if rng.bool() { 0 } else { rng.usize(1..=2) };
    let mut chosen = vec![seed as usize % pairs];
    chosen.extend((0..others).map(|_| rng.usize(..pairs)));
    let injection = |pair: usize| Injection {
        site: SITES[pair / FAULTS.len()],
        fault: FAULTS[pair % FAULTS.len()],
        skip: [0, 0, 0, 1, 2, 7][rng.usize(..6)],
        times: [1, 1, 3, 20][rng.usize(..4)],
        during_stop: rng.u8(..4) == 0,
    };
    chosen.into_iter().map(injection).collect()
}
