//! A queue of events of any types, without a box for each: one vector for each type, and a log of
//! the order between types.

use std::any::Any;
use std::mem;
use std::sync::Arc;

use creel_core::{Cause, DeadlineKey, Time, claim_stretch, push_claiming, starts_stretch};

use smallvec::SmallVec;

use crate::consumer::Routes;
use crate::counters::RouteCounters;
use crate::route::{Route, TypedRoute};

/// A buffer larger than this is given back once the dispatcher is calm again.
pub(crate) const KEEP_BYTES: usize = 32 << 10;

/// The route of [`Control`]s.
pub(crate) const CONTROL: u32 = 0;

/// Something other than an event that takes its turn in the queue.
pub(crate) enum Control {
    /// Adds or removes a handler.
    Edit(Box<dyn FnOnce(&mut Routes) + Send>),
    /// Delivers a timer's event, unless it has been cancelled by then.
    Timer(DeadlineKey),
}

/// Consecutive events of one type.
#[derive(Clone, Copy, Default)]
pub(crate) struct Run {
    pub(crate) route: u32,
    pub(crate) count: u32,
}

/// More about one event, for the few that are timed, traced or followed by a flush.
pub(crate) struct Note {
    /// Its place: in its batch at first, and among all events once the consumer has it.
    pub(crate) position: u64,
    /// When it was posted, if it is a sample.
    pub(crate) posted: Option<Time>,
    pub(crate) cause: Cause,
    /// The position of the event whose handler posted it through a handle.
    pub(crate) parent: Option<u64>,
}

/// The events of one type: a `Vec<E>`.
pub(crate) trait Lane: Any + Send {
    fn len(&self) -> usize;
    fn move_to(&mut self, batch: &mut Batch, route: u32);
    fn trim(&mut self);
    fn new_route(&self, counters: Arc<RouteCounters>) -> Box<dyn Route>;
}

impl<E: Send + 'static> Lane for Vec<E> {
    fn len(&self) -> usize {
        Vec::len(self)
    }

    fn move_to(&mut self, batch: &mut Batch, route: u32) {
        batch.lane_to_fill(route).append(self);
    }

    fn trim(&mut self) {
        trim(self);
    }

    fn new_route(&self, counters: Arc<RouteCounters>) -> Box<dyn Route> {
        Box::new(TypedRoute::<E>::new(counters))
    }
}

pub(crate) fn trim<T>(buffer: &mut Vec<T>) {
    if buffer.capacity() * size_of::<T>() > KEEP_BYTES {
        buffer.shrink_to_fit();
    }
}

#[inline(always)]
pub(crate) fn typed<E: 'static>(lane: &mut dyn Lane) -> &mut Vec<E> {
    (lane as &mut dyn Any).downcast_mut().expect("a route has one type")
}

#[derive(Default)]
pub(crate) struct Batch {
    /// The number of events and controls.
    pub(crate) len: usize,
    /// The last run, kept out of `runs` so that a stream of one type writes no log.
    open: Run,
    /// Indexed by route.
    pub(crate) lanes: Vec<Option<Box<dyn Lane>>>,
    runs: Vec<Run>,
    /// The routes whose lanes are not empty, so that unused types cost nothing.
    pub(crate) touched: SmallVec<[u32; 4]>,
}

impl Batch {
    #[inline(always)]
    pub(crate) fn push<E: Send + 'static>(&mut self, route: u32, event: E) {
        match self.lane(route) {
            Some(lane) if !starts_stretch(lane) => lane.push(event),
            _ => self.begin_stretch(route).push(event),
        }
        self.log(route, 1);
    }

    /// As `push`, for the consumer, whose own cache lines need no claiming.
    #[inline(always)]
    pub(crate) fn push_own<E: Send + 'static>(&mut self, route: u32, event: E) {
        match self.lane(route) {
            Some(lane) if !Vec::is_empty(lane) => lane.push(event),
            _ => self.lane_to_fill(route).push(event),
        }
        self.log(route, 1);
    }

    #[inline(always)]
    fn lane<E: 'static>(&mut self, route: u32) -> Option<&mut Vec<E>> {
        (self.lanes.get_mut(route as usize)?.as_deref_mut()? as &mut dyn Any).downcast_mut()
    }

    #[inline(never)]
    fn begin_stretch<E: Send + 'static>(&mut self, route: u32) -> &mut Vec<E> {
        let lane = self.lane_to_fill(route);
        claim_stretch(lane);
        lane
    }

    pub(crate) fn push_all<E: Send + 'static>(&mut self, route: u32, events: &mut Vec<E>) {
        let mut left = events.len();
        if left > 0 {
            self.lane_to_fill(route).append(events);
        }
        while left > 0 {
            let count = u32::try_from(left).unwrap_or(u32::MAX);
            self.log(route, count);
            left -= count as usize;
        }
    }

    /// A lane to which the caller adds at least one event.
    #[inline(never)]
    fn lane_to_fill<E: Send + 'static>(&mut self, route: u32) -> &mut Vec<E> {
        if self.lanes.get(route as usize).is_none_or(Option::is_none) {
            self.add_lane(route, || Box::new(Vec::<E>::new()));
        }
        let lane = typed(self.lanes[route as usize].as_deref_mut().expect("it was just added"));
        if Vec::is_empty(lane) {
            self.touched.push(route);
        }
        lane
    }

    #[cold]
    fn add_lane(&mut self, route: u32, new: fn() -> Box<dyn Lane>) {
        self.lanes.resize_with(self.lanes.len().max(route as usize + 1), || None);
        self.lanes[route as usize] = Some(new());
    }

    #[inline(always)]
    fn log(&mut self, route: u32, count: u32) {
        self.len += count as usize;
        match self.open.count.checked_add(count) {
            Some(sum) if self.open.route == route => self.open.count = sum,
            _ => {
                self.close_run();
                self.open = Run { route, count };
            }
        }
    }

    #[inline]
    fn close_run(&mut self) {
        if self.open.count > 0 {
            push_claiming(&mut self.runs, self.open);
        }
    }

    pub(crate) fn lane_len(&self, route: u32) -> usize {
        self.lanes.get(route as usize).and_then(Option::as_ref).map_or(0, |lane| lane.len())
    }

    /// Moves all of `later` behind what is here. Into an empty batch, that copies nothing.
    pub(crate) fn append(&mut self, later: &mut Batch) {
        if self.len == 0 {
            return mem::swap(self, later);
        }
        for route in later.touched.drain(..) {
            later.lanes[route as usize].iter_mut().for_each(|lane| lane.move_to(self, route));
        }
        later.close_run();
        later.runs.drain(..).for_each(|run| self.log(run.route, run.count));
        (later.len, later.open.count) = (0, 0);
    }

    /// Moves the log into `log`. The caller empties the `touched` lanes.
    #[inline]
    pub(crate) fn take_log(&mut self, log: &mut Vec<Run>) {
        log.clear();
        if !self.runs.is_empty() {
            mem::swap(&mut self.runs, log);
        }
        log.extend(Some(self.open).filter(|run| run.count > 0));
        (self.len, self.open.count) = (0, 0);
    }

    pub(crate) fn trim(&mut self) {
        self.lanes.iter_mut().flatten().for_each(|lane| lane.trim());
        trim(&mut self.runs);
    }
}
