//! Events of any types as they are posted, without a box for each: one vector for each type, and a
//! log of the order between types.

use std::any::Any;
use std::collections::VecDeque;
use std::mem;

use creel_core::{prefetch_block, push_prefetching, starts_block};
use smallvec::SmallVec;

use crate::queue::{KEEP_BYTES, Queue, Run};

/// The events of one type: a `Vec<E>`.
trait Lane: Any + Send {
    fn len(&self) -> usize;
    /// True if the events are many.
    fn move_to(&mut self, queue: &mut Queue, route: u32) -> bool;
    fn shrink(&mut self);
}

impl<E: Send + 'static> Lane for Vec<E> {
    fn len(&self) -> usize {
        Vec::len(self)
    }

    fn move_to(&mut self, queue: &mut Queue, route: u32) -> bool {
        append(queue.lanes.of(route), self)
    }

    fn shrink(&mut self) {
        shrink(self);
    }
}

/// Moves `from` behind `to`. True if `to` is now large.
#[inline(always)]
fn append<T>(to: &mut VecDeque<T>, from: &mut Vec<T>) -> bool {
    if from.len() == 1 {
        from.pop().into_iter().for_each(|only| to.push_back(only));
    } else {
        append_many(to, from);
    }
    to.len() * size_of::<T>() > KEEP_BYTES / 2
}

/// Into an empty `to`, this copies nothing.
#[inline(never)]
fn append_many<T>(to: &mut VecDeque<T>, from: &mut Vec<T>) {
    if to.is_empty() {
        *from = mem::replace(to, mem::take(from).into()).into();
    } else {
        to.extend(from.drain(..));
    }
}

pub(crate) fn shrink<T>(buffer: &mut Vec<T>) {
    if buffer.capacity() * size_of::<T>() > KEEP_BYTES {
        buffer.shrink_to_fit();
    }
}

#[derive(Default)]
pub(crate) struct Batch {
    /// The number of events and controls.
    pub(crate) len: usize,
    /// The last run, kept out of `runs` so that a stream of one type writes no log.
    open: Run,
    /// Indexed by route.
    lanes: Vec<Option<Box<dyn Lane>>>,
    runs: Vec<Run>,
    /// The routes whose lanes are not empty, so that unused types cost nothing.
    pub(crate) touched: SmallVec<[u32; 4]>,
}

impl Batch {
    #[inline(always)]
    pub(crate) fn push<E: Send + 'static>(&mut self, route: u32, event: E) {
        match self.lane(route) {
            Some(lane) if !starts_block(lane) => lane.push(event),
            _ => self.begin_block(route).push(event),
        }
        self.log(route, 1);
    }

    /// As `push`, for the consumer, whose own cache lines need no prefetch.
    #[inline(always)]
    pub(crate) fn push_own<E: Send + 'static>(&mut self, route: u32, event: E) {
        match self.lane(route) {
            Some(lane) => {
                lane.push(event);
                if Vec::len(lane) == 1 {
                    self.touched.push(route);
                }
            }
            None => self.lane_to_fill(route).push(event),
        }
        self.log(route, 1);
    }

    #[inline(always)]
    fn lane<E: 'static>(&mut self, route: u32) -> Option<&mut Vec<E>> {
        (self.lanes.get_mut(route as usize)?.as_deref_mut()? as &mut dyn Any).downcast_mut()
    }

    #[inline(never)]
    fn begin_block<E: Send + 'static>(&mut self, route: u32) -> &mut Vec<E> {
        let lane = self.lane_to_fill(route);
        prefetch_block(lane);
        lane
    }

    pub(crate) fn push_all<E: Send + 'static>(&mut self, route: u32, mut events: Vec<E>) {
        let mut left = events.len();
        if left > 0 {
            self.lane_to_fill(route).append(&mut events);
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
        let lane: &mut dyn Any = self.lanes[route as usize].as_deref_mut().expect("just added");
        let lane: &mut Vec<E> = lane.downcast_mut().expect("a route has one type");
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
            push_prefetching(&mut self.runs, self.open);
        }
    }

    pub(crate) fn lane_len(&self, route: u32) -> usize {
        self.lanes.get(route as usize).and_then(Option::as_ref).map_or(0, |lane| lane.len())
    }

    /// Moves all events behind those of `queue`. True if that has made a buffer large.
    #[inline(always)]
    pub(crate) fn move_to(&mut self, queue: &mut Queue) -> bool {
        let mut is_large = !self.runs.is_empty() && append(&mut queue.log, &mut self.runs);
        if self.open.count > 0 {
            queue.log.push_back(self.open);
        }
        while let Some(route) = self.touched.pop() {
            let lane = self.lanes[route as usize].as_deref_mut().expect("a touched lane is there");
            is_large |= lane.move_to(queue, route);
        }
        queue.len += mem::take(&mut self.len);
        self.open.count = 0;
        is_large
    }

    pub(crate) fn shrink(&mut self) {
        self.lanes.iter_mut().flatten().for_each(|lane| lane.shrink());
        shrink(&mut self.runs);
    }
}
