use std::ops::Deref;
use std::thread;
use std::time::{Duration, Instant};

use creel::{Failure, Service, ServiceError, ServiceHandle, Status};
use creel_service::TreeRuntime;

use super::{PATIENCE, eventually};

/// A tree on real threads whose deadlines pass only when the test says. Timers stay on real time.
///
/// Move the clock only while a step is known to hang, or a healthy step may overrun.
pub struct ManualTree(ServiceHandle);

impl ManualTree {
    pub fn new(root: impl Service) -> Self {
        let tree = ServiceHandle::new(root);
        tree.runtime().manual_deadlines();
        Self(tree)
    }

    #[track_caller]
    pub fn started(root: impl Service) -> Self {
        let tree = Self::new(root);
        tree.init().unwrap();
        tree.start().unwrap();
        tree
    }

    pub fn now(&self) -> Duration {
        self.runtime().manual_deadlines().now().elapsed()
    }

    pub fn advance(&self, by: Duration) {
        self.runtime().advance_deadlines(self.runtime().manual_deadlines().now() + by);
    }

    /// Moves the clock from deadline to deadline until one more failure has reached the root.
    ///
    /// Under nested budgets the clock may go past the deadline: use [`advance`](Self::advance) there.
    #[track_caller]
    pub fn advance_to_overrun(&self) {
        let count = || self.failure().map_or(0, |first| 1 + first.later().len());
        let before = count();
        eventually(|| {
            // Read first, so that the alarm cannot be that of the step after the overrun.
            let alarm = self.runtime().manual_deadlines().alarm();
            if count() > before {
                return Some(());
            }
            alarm.into_iter().for_each(|alarm| self.runtime().advance_deadlines(alarm));
            None
        });
    }

    /// Waits until a stop is waiting for its engines, which refuse outsiders by then.
    #[track_caller]
    pub fn reach_wait_for_idle(&self) {
        fn waits(status: &Status) -> bool {
            status.hook.iter().any(|hook| hook.what == "the wait for idle")
                || status.children.iter().any(waits)
        }
        eventually(|| waits(&self.status()).then_some(()));
    }

    /// Stops a tree that has an engine which never becomes idle, and returns its [`failures`].
    #[track_caller]
    pub fn stop_with_overrun(&self) -> Vec<String> {
        self.request_stop();
        self.reach_wait_for_idle();
        self.advance_to_overrun();
        failures(self.wait_timeout(PATIENCE))
    }
}

impl Deref for ManualTree {
    type Target = ServiceHandle;

    fn deref(&self) -> &ServiceHandle {
        &self.0
    }
}

impl Drop for ManualTree {
    /// The stop of a failed test's tree may need its deadlines to pass.
    fn drop(&mut self) {
        let gives_up = Instant::now() + PATIENCE;
        while thread::panicking() && Instant::now() < gives_up {
            self.request_stop();
            self.advance(Duration::from_secs(3600));
            if !matches!(self.wait_timeout(super::BRIEF), Err(ServiceError::Wait(_))) {
                return;
            }
        }
    }
}

/// The text of every failure of a call, in order and [`steady`].
#[track_caller]
pub fn failures(result: Result<(), ServiceError>) -> Vec<String> {
    let failure: Failure = match result {
        Ok(()) => return Vec::new(),
        Err(ServiceError::Failed(failure)) => failure,
        Err(other) => panic!("{other}"),
    };
    failure.to_string().split("\nthen ").map(steady).collect()
}

/// `text` without what differs between runs or edits: a call's time and thread, and line numbers.
pub fn steady(text: &str) -> String {
    let mut text = text.to_owned();
    while let Some((before, rest)) = text.split_once(", for ") {
        let thread = rest.split_once(" on thread `").unwrap().1;
        text = format!("{before}{}", thread.split_once('`').unwrap().1);
    }
    while let Some((before, rest)) = text.split_once(".rs:") {
        let after = rest.trim_start_matches(|c: char| c.is_ascii_digit() || c == ':');
        let colon = if rest[..rest.len() - after.len()].ends_with(':') { ":" } else { "" };
        text = format!("{before}{colon}{after}");
    }
    text
}
