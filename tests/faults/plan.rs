//! Where faults can be injected, and which ones a seed picks.

use std::time::Duration;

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
    Init, Start, Drain, Stop, Thread, Listener, Factory, Logger,
    Handler, OwningHandler, LoggingHandler, RouterCreate, RouterHook, RouterLate, RouterFinish,
    TimerFunction, TenantHook, TenantHandler,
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
    /// A dispatcher, and a supervisor whose children add handlers to it.
    House,
}

pub(crate) const ENGINES: [Kind; 5] =
    [Kind::Dispatcher, Kind::Execute, Kind::Delay, Kind::Monitor, Kind::Scheduler];

impl Site {
    /// A kind of service without which this site is never reached.
    pub(crate) fn needs(self, rng: &mut Rng) -> Kind {
        use Site::*;
        match self {
            Init | Start | Drain | Stop | Thread | DropService => Kind::Plain,
            TenantHook | TenantHandler => Kind::House,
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

    /// Whether a keyed engine may call this under its lock.
    pub(crate) fn is_under_lock(self) -> bool {
        // A merge function drops the newer task.
        matches!(self, Site::KeyEq | Site::KeyClone | Site::Merge | Site::DropTask)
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
    /// Takes some milliseconds of real time, which engines measure.
    Slow,
    Stop,
    StopNow,
}

pub(crate) const FAULTS: [Fault; 6] =
    [Fault::Error, Fault::Panic, Fault::Hang, Fault::Slow, Fault::Stop, Fault::StopNow];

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

/// What a seed has picked.
#[derive(Clone, Debug)]
pub(crate) struct Plan {
    pub(crate) injections: Vec<Injection>,
    /// The kinds of services that the injections need, and at times supervisors.
    pub(crate) kinds: Vec<Kind>,
    /// How many items each engine of those kinds is given before the start.
    pub(crate) backlog: usize,
    /// For the whole stop, and for each `init` and `start` hook.
    pub(crate) budget: Duration,
}

/// No call comes near this budget.
pub(crate) const AMPLE_BUDGET: Duration = Duration::from_secs(25);
/// Slow calls and a busy machine make engines run out of this budget.
const TIGHT_BUDGET: Duration = Duration::from_millis(20);

/// The callbacks that a backlog waits behind.
const WORK: [Site; 6] = [
    Site::Handler,
    Site::Handler,
    Site::OwningHandler,
    Site::ExecuteProcessor,
    Site::DelayProcessor,
    Site::Job,
];

impl Plan {
    /// Consecutive seeds go through each fault at each site. Half of them add up to two others.
    pub(crate) fn new(seed: u64, rng: &mut Rng) -> Self {
        let pair = |number: usize| {
            (SITES[number / FAULTS.len() % SITES.len()], FAULTS[number % FAULTS.len()])
        };
        let others = if rng.bool() { 0 } else { rng.usize(1..=2) };
        let mut chosen = vec![pair(seed as usize)];
        chosen.extend((0..others).map(|_| pair(rng.usize(..))));
        let backlog = if rng.u8(..5) == 0 { [20, 300, 600][rng.usize(..3)] } else { 0 };
        // Work that goes wrong leaves a backlog behind it, and gives the logger something to log.
        if backlog > 0 || chosen.iter().any(|&(site, _)| site == Site::Logger) {
            let fault = [Fault::Error, Fault::Panic, Fault::Hang, Fault::Slow][rng.usize(..4)];
            chosen.push((WORK[rng.usize(..WORK.len())], fault));
            let rarer = [(Site::OnUnfinished, Fault::Error), (Site::Logger, Fault::Hang)];
            chosen.extend(rarer.get(rng.usize(..8)));
        }
        let is_slow = chosen.iter().any(|&(_, fault)| fault == Fault::Slow);
        let is_tight = rng.u8(..if is_slow { 2 } else { 8 }) == 0;
        let mut kinds: Vec<_> = chosen.iter().map(|(site, _)| site.needs(rng)).collect();
        kinds.extend((rng.u8(..4) == 0).then_some(Kind::Supervisor));
        kinds.extend((rng.u8(..3) == 0).then_some(Kind::House));
        let injection = |(site, fault)| Injection {
            site,
            fault,
            skip: [0, 0, 0, 1, 2, 7][rng.usize(..6)],
            times: [1, 1, 3, 20][rng.usize(..4)],
            during_stop: rng.u8(..4) == 0,
        };
        let injections = chosen.into_iter().map(injection).collect();
        Self {
            injections,
            kinds,
            backlog,
            budget: if is_tight { TIGHT_BUDGET } else { AMPLE_BUDGET },
        }
    }
}
