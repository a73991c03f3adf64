use std::fmt;
use std::sync::Arc;

use creel_core::Signal;
use creel_core::sync::Mutex;

type Wake = Arc<dyn Fn() + Send + Sync>;

/// The callbacks and hooks that wait for one of an engine's results, each on a signal of its own.
/// Only `Signal::notify` is called under the lock.
#[derive(Default)]
pub(crate) struct Sleepers(Mutex<Vec<Wake>>);

/// One of the [`Sleepers`], until this is dropped.
pub(crate) struct Sleeper<'a>(&'a Sleepers, Wake);

impl Sleepers {
    pub(crate) fn add<S>(&self, signal: Arc<S>) -> Sleeper<'_>
    where
        S: AsRef<Signal> + Send + Sync + ?Sized + 'static,
    {
        let wake: Wake = Arc::new(move || (*signal).as_ref().notify());
        self.0.lock().push(wake.clone());
        Sleeper(self, wake)
    }

    pub(crate) fn wake_all(&self) {
        self.0.lock().iter().for_each(|wake| wake());
    }
}

impl Drop for Sleeper<'_> {
    fn drop(&mut self) {
        self.0.0.lock().retain(|wake| !Arc::ptr_eq(wake, &self.1));
    }
}

impl fmt::Debug for Sleepers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sleepers").finish_non_exhaustive()
    }
}
