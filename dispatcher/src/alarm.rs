//! What a timer holds.

use std::any::{Any, TypeId};
use std::time::Duration;

use creel_core::Cause;

use crate::queue::Lanes;

/// One timer, with the function that gives its event.
pub(crate) struct Alarm<S: ?Sized = dyn Source> {
    pub(crate) route: u32,
    /// `None` for a timer that fires once, which the box keeps small.
    pub(crate) period: Option<Box<Duration>>,
    pub(crate) cause: Cause,
    pub(crate) source: S,
}

/// A function that makes a timer's event. That of a periodic timer is user code.
pub(crate) trait Source: Send {
    /// Puts the event at the front of its lane.
    fn push_event(&mut self, lanes: &mut Lanes, route: u32);
    fn boxed_event(&mut self) -> Box<dyn Any + Send>;
    fn event_type(&self) -> TypeId;
}

impl<E: Send + 'static, F: FnMut() -> E + Send> Source for F {
    fn push_event(&mut self, lanes: &mut Lanes, route: u32) {
        lanes.of(route).push_front(self());
    }

    fn boxed_event(&mut self) -> Box<dyn Any + Send> {
        Box::new(self())
    }

    fn event_type(&self) -> TypeId {
        TypeId::of::<E>()
    }
}

/// The source of a timer that fires once.
pub(crate) fn once<E>(event: E) -> impl FnMut() -> E {
    let mut event = Some(event);
    move || event.take().expect("a timer of one event fires once")
}
