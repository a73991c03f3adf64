//! The one way to wait.

use std::sync::Arc;
use std::time::Duration;

use crate::error::WaitError;
use crate::role::Role;
use crate::runtime::Runtime;
use crate::signal::Signal;
use crate::sync::Instant;

/// Waits until `poll` has an answer, looking again whenever `signal` is notified. In a
/// simulation, the wait drives the tree.
pub fn wait_until<T>(
    runtime: Option<&Arc<Runtime>>,
    signal: &Signal,
    timeout: Duration,
    mut poll: impl FnMut() -> Option<T>,
) -> Result<T, WaitError> {
    if let Some((runtime, simulator)) = runtime.and_then(|rt| Some((rt, rt.simulator()?))) {
        return match Role::is_in(runtime) {
            true => poll().ok_or(WaitError::WouldBlock),
            false => simulator.drive(simulator.now() + timeout, poll),
        };
    }
    let deadline = Instant::now().checked_add(timeout);
    let mut watch = signal.watch();
    loop {
        if let Some(answer) = poll() {
            return Ok(answer);
        }
        if deadline.is_some_and(|deadline| Instant::now() >= deadline) {
            return Err(WaitError::TimedOut);
        }
        watch.spin_then_sleep(deadline);
    }
}
