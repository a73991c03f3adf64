//! The user's callbacks for unfinished events and timers.

use std::any::{Any, TypeId};
use std::collections::BTreeMap;
use std::time::Duration;

use creel_core::sync::Mutex;

/// Gets an event of its type and, from a timer, the time that was left.
type Callback = Box<dyn FnMut(Box<dyn Any + Send>, Duration) -> anyhow::Result<()> + Send>;

/// Callbacks by the type of their events. Each has a lock of its own, which is held during its call
/// and guards nothing else: a worker that returns late may hand over beside the runner.
#[derive(Default)]
pub(crate) struct Callbacks(BTreeMap<TypeId, Mutex<Callback>>);

impl Callbacks {
    pub(crate) fn set<E: 'static>(
        &mut self,
        mut callback: impl FnMut(E, Duration) -> anyhow::Result<()> + Send + 'static,
    ) {
        let callback = move |event: Box<dyn Any + Send>, left| {
            callback(*event.downcast().expect("callbacks are found by type"), left)
        };
        self.0.insert(TypeId::of::<E>(), Mutex::new(Box::new(callback)));
    }

    pub(crate) fn get(
        &self,
        event_type: TypeId,
    ) -> Option<impl Fn(Box<dyn Any + Send>, Duration) -> anyhow::Result<()>> {
        self.0.get(&event_type).map(|callback| |event, left| (callback.lock())(event, left))
    }
}

#[derive(Default)]
pub(crate) struct OnUnfinished {
    pub(crate) events: Callbacks,
    pub(crate) timers: Callbacks,
}
