//! Events of any types, to be taken from the front.

use std::any::Any;
use std::collections::VecDeque;
use std::mem;

/// A buffer larger than this is given back once the dispatcher has been idle for a while.
pub(crate) const KEEP_BYTES: usize = 32 << 10;

/// Consecutive events of one type.
#[derive(Clone, Copy, Default)]
pub(crate) struct Run {
    pub(crate) route: u32,
    pub(crate) count: u32,
}

/// The events of one type: a `VecDeque<E>`.
trait Lane: Any + Send {
    fn move_front(&mut self, count: usize, to: &mut Lanes, route: u32);
    fn pop_boxed(&mut self) -> Option<Box<dyn Any + Send>>;
    fn shrink(&mut self);
}

impl<E: Send + 'static> Lane for VecDeque<E> {
    fn move_front(&mut self, count: usize, to: &mut Lanes, route: u32) {
        let to = to.of(route);
        match count {
            1 => to.extend(self.pop_front()),
            _ if size_of::<E>() > 64 => to.extend(self.drain(..count)),
            _ => {
                // An iterator of a known length is copied without a check for each event.
                let mut moved = self.drain(..count);
                to.extend((0..count).map(|_| moved.next().expect("the drain has so many")));
            }
        }
    }

    fn pop_boxed(&mut self) -> Option<Box<dyn Any + Send>> {
        Some(Box::new(self.pop_front()?))
    }

    fn shrink(&mut self) {
        shrink(self);
    }
}

fn shrink<T>(buffer: &mut VecDeque<T>) {
    if buffer.capacity() * size_of::<T>() > KEEP_BYTES {
        buffer.shrink_to_fit();
    }
}

/// Indexed by route.
#[derive(Default)]
pub(crate) struct Lanes(Vec<Option<Box<dyn Lane>>>);

impl Lanes {
    #[inline(always)]
    pub(crate) fn of<E: Send + 'static>(&mut self, route: u32) -> &mut VecDeque<E> {
        if self.0.get(route as usize).is_none_or(Option::is_none) {
            self.add(route, || Box::new(VecDeque::<E>::new()));
        }
        let lane: &mut dyn Any = self.0[route as usize].as_deref_mut().expect("just added");
        lane.downcast_mut().expect("a route has one type")
    }

    /// Takes the first event of a lane out, whatever its type.
    pub(crate) fn pop_boxed(&mut self, route: u32) -> Option<Box<dyn Any + Send>> {
        self.0[route as usize].as_mut()?.pop_boxed()
    }

    #[cold]
    fn add(&mut self, route: u32, new: fn() -> Box<dyn Lane>) {
        self.0.resize_with(self.0.len().max(route as usize + 1), || None);
        self.0[route as usize] = Some(new());
    }
}

#[derive(Default)]
pub(crate) struct Queue {
    /// The number of events and controls.
    pub(crate) len: usize,
    pub(crate) log: VecDeque<Run>,
    pub(crate) lanes: Lanes,
    /// Scratch space of `move_front`: a count for each route, and first the routes whose count is not zero.
    moving: (Vec<u32>, Vec<u32>),
}

impl Queue {
    /// The caller has taken `count` events of the first run out of their lane.
    #[inline(always)]
    pub(crate) fn advance(&mut self, count: u32) {
        self.len -= count as usize;
        match self.log.front_mut() {
            Some(run) if run.count > count => run.count -= count,
            _ => _ = self.log.pop_front(),
        }
    }

    /// Moves the first events, and at most `most`, into a queue that is empty.
    pub(crate) fn move_front(&mut self, most: u32, to: &mut Queue) {
        if self.len <= most as usize {
            return mem::swap(self, to);
        }
        let (mut counts, mut routes) = mem::take(&mut self.moving);
        counts.resize(self.lanes.0.len(), 0);
        routes.resize(counts.len() + 1, 0);
        let (mut left, mut runs, mut touched) = (most, 0, 0);
        for &Run { route, count } in &self.log {
            let (count, moving) = (count.min(left), &mut counts[route as usize]);
            // Without a branch, which mixed types would mispredict.
            routes[touched] = route;
            touched += usize::from(*moving == 0);
            (*moving, left, runs) = (*moving + count, left - count, runs + 1);
            to.log.push_back(Run { route, count });
            if left == 0 {
                break;
            }
        }
        // Only the last of those runs may have events left.
        self.log.drain(..runs - 1);
        let last = to.log[runs - 1].count;
        self.len -= (most - last) as usize;
        self.advance(last);
        for &route in &routes[..touched] {
            let lane = self.lanes.0[route as usize].as_deref_mut().expect("a run has a lane");
            lane.move_front(mem::take(&mut counts[route as usize]) as usize, &mut to.lanes, route);
        }
        (to.len, self.moving) = (most as usize, (counts, routes));
    }

    /// Takes the first event out, whatever its type.
    pub(crate) fn pop_boxed(&mut self) -> Option<(u32, Box<dyn Any + Send>)> {
        let route = self.log.front()?.route;
        self.advance(1);
        Some((route, self.lanes.pop_boxed(route)?))
    }

    pub(crate) fn shrink(&mut self) {
        self.lanes.0.iter_mut().flatten().for_each(|lane| lane.shrink());
        shrink(&mut self.log);
    }
}
