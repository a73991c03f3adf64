//! The recorder's side of the engines' threads.

use std::any::{Any, TypeId};
use std::num::NonZeroU64;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::{self, ThreadId};

use creel_core::{Span, Time, Tracer, catch_panic};
use foldhash::HashMap;
use parking_lot::Mutex;

use crate::entry::Place;
use crate::{Entry, Gap};

thread_local! {
    static THREAD: ThreadId = thread::current().id();
}

pub(crate) type Describe = Box<dyn Fn(&dyn Any) -> Option<String> + Send + Sync>;

/// A user's functions for one type.
#[derive(Default)]
pub(crate) struct Describers {
    pub(crate) label: Option<Describe>,
    pub(crate) key: Option<Describe>,
}

pub(crate) struct Tape {
    limit: usize,
    describers: HashMap<TypeId, Describers>,
    /// A hint that saves describing what will not be kept.
    full: AtomicBool,
    /// No user code is called under it.
    log: Mutex<Log>,
}

#[derive(Default)]
struct Log {
    /// Their ids are `cleared + 1` and onward, without holes.
    entries: Vec<Entry>,
    cleared: u64,
    /// Above `cleared + entries.len()` by the number that were dropped.
    last_id: u64,
    panic: Option<Gap>,
    /// By the thread and the address of the engine's path, which is cheaper to hash than its text.
    places: HashMap<(ThreadId, usize), Arc<Place>>,
    last_place: usize,
}

impl Log {
    fn next_id(&mut self) -> NonZeroU64 {
        let id = NonZeroU64::MIN.saturating_add(self.last_id);
        self.last_id += 1;
        id
    }

    fn place(&mut self, engine: &str) -> Arc<Place> {
        let key = (THREAD.with(|id| *id), engine.as_ptr().addr());
        // A new engine may have the address of one that is gone.
        if let Some(place) = self.places.get(&key).filter(|place| place.engine == engine) {
            return place.clone();
        }
        self.last_place += 1;
        let thread = thread::current().name().unwrap_or("(unnamed)").to_owned();
        let place = Arc::new(Place { number: self.last_place, engine: engine.to_owned(), thread });
        self.places.insert(key, place.clone());
        place
    }
}

impl Tape {
    pub(crate) fn new(limit: usize, describers: HashMap<TypeId, Describers>) -> Self {
        Self { limit, describers, full: AtomicBool::new(false), log: Mutex::default() }
    }

    /// The entries, and what is wrong with them.
    pub(crate) fn read(&self) -> (Vec<Entry>, Option<Gap>) {
        let log = self.log.lock();
        let dropped = log.last_id - log.cleared - log.entries.len() as u64;
        let truncated = (dropped > 0).then_some(Gap::Truncated { limit: self.limit, dropped });
        (log.entries.clone(), truncated.or_else(|| log.panic.clone()))
    }

    pub(crate) fn clear(&self) {
        let mut log = self.log.lock();
        *log = Log { cleared: log.last_id, last_id: log.last_id, ..Log::default() };
        self.full.store(false, Relaxed);
    }

    /// The value's label and key.
    fn describe(&self, value: &dyn Any) -> anyhow::Result<[Option<Box<str>>; 2]> {
        let Some(Describers { label, key }) = self.describers.get(&value.type_id()) else {
            return Ok([None, None]);
        };
        catch_panic(|| [label, key].map(|describe| describe.as_ref()?(value).map(Into::into)))
    }
}

impl Tracer for Tape {
    fn begin(&self, span: Span<'_>) -> NonZeroU64 {
        if self.full.load(Relaxed) {
            let mut log = self.log.lock();
            if log.entries.len() == self.limit {
                return log.next_id();
            }
        }
        let described = self.describe(span.value);
        let mut log = self.log.lock();
        let id = log.next_id();
        if log.entries.len() == self.limit {
            self.full.store(true, Relaxed);
            return id;
        }
        let [label, key] = described.unwrap_or_else(|panic| {
            let gap = || Gap::Undescribed { type_name: span.kind, panic: panic.to_string() };
            log.panic.get_or_insert_with(gap);
            [None, None]
        });
        let place = log.place(span.engine);
        let type_id = span.value.type_id();
        let (type_name, cause, began) = (span.kind, span.cause, span.now);
        let ended = Time::NEVER;
        log.entries.push(Entry { id, cause, place, type_name, type_id, label, key, began, ended });
        id
    }

    fn end(&self, id: NonZeroU64, now: Time) {
        let mut log = self.log.lock();
        let index = id.get().checked_sub(log.cleared + 1).and_then(|at| usize::try_from(at).ok());
        if let Some(entry) = index.and_then(|index| log.entries.get_mut(index)) {
            entry.ended = now;
        }
    }
}
