//! The one way to wait, for threads and for tasks.
//!
//! A call that waits is written once, as an `async fn` that takes a [`Waiter`]. For a thread it
//! sleeps in place of returning `Pending`, so that [`block`] gets its answer in one poll.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use crate::error::WaitError;
use crate::owner::Party;
use crate::role::Role;
use crate::runtime::Runtime;
use crate::signal::Signal;
use crate::sync::{Instant, as_task};
use crate::time::Time;

/// Who waits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Waiter {
    /// The calling thread, for at most this long.
    Thread(Duration),
    /// A task, for as long as its future lives.
    Task,
}

impl Waiter {
    /// The calling thread, for as long as it takes.
    pub const THREAD: Waiter = Waiter::Thread(Duration::MAX);

    /// For a call that waits several times: gives this waiter with what is left of its timeout on the `clock`.
    pub fn counting_down(self, clock: impl Fn() -> Time) -> impl Fn() -> Waiter {
        let end = match self {
            Self::Thread(timeout) if timeout != Duration::MAX => clock() + timeout,
            _ => Time::NEVER,
        };
        move || if end == Time::NEVER { self } else { Self::Thread(end - clock()) }
    }

    /// Who is blocked by the wait, if others can depend on it. A task does not block its thread.
    pub fn party(self) -> Option<Party> {
        if self == Self::Task { None } else { Role::party() }
    }
}

/// The answer of a call whose waiter is a [thread](Waiter::Thread).
#[inline]
pub fn block<T>(call: impl Future<Output = T>) -> T {
    match pin!(call).poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(answer) => answer,
        Poll::Pending => unreachable!("a thread sleeps in place of returning `Pending`"),
    }
}

/// Waits until `look` has an answer, looking again whenever `signal` is notified. `what` follows
/// "waits for" in a simulation's report.
pub async fn wait_for<T>(
    what: &'static str,
    runtime: Option<&Arc<Runtime>>,
    signal: &Signal,
    waiter: Waiter,
    mut look: impl FnMut() -> Option<T>,
) -> Result<T, WaitError> {
    if let Waiter::Thread(timeout) = waiter {
        return wait_until(what, runtime, signal, timeout, look);
    }
    let mut watch = signal.watch();
    Ok(poll_fn(|cx| as_task(|| watch.poll_until(cx, &mut look))).await)
}

/// As [`wait_for`], on the calling thread. In a simulation, others run meanwhile.
pub fn wait_until<T>(
    what: &'static str,
    runtime: Option<&Arc<Runtime>>,
    signal: &Signal,
    timeout: Duration,
    mut look: impl FnMut() -> Option<T>,
) -> Result<T, WaitError> {
    if let Some(simulator) = runtime.and_then(|runtime| runtime.simulator()) {
        let mut answer = None;
        simulator.wait(what, signal, timeout, &mut || {
            look().map(|found| answer = Some(found)).is_some()
        })?;
        return Ok(answer.expect("the wait ends with an answer"));
    }
    let deadline =
        (timeout != Duration::MAX).then(|| Instant::now().checked_add(timeout)).flatten();
    let mut watch = signal.watch();
    loop {
        if let Some(answer) = look() {
            return Ok(answer);
        }
        if deadline.is_some_and(|deadline| Instant::now() >= deadline) {
            return Err(WaitError::TimedOut);
        }
        watch.spin_then_sleep(deadline);
    }
}

/// Sleeps as `std::thread::sleep` does, but in a simulation on the simulated clock.
///
/// That holds in a hook, in any callback and on a thread that a service has spawned. Nothing cuts this sleep
/// short: a thread that should end at a stop waits on its token, and a job has a sleep of its own.
pub fn sleep(duration: Duration) {
    let runtime = Role::with(|role| role.runtime.clone());
    // The only end of this wait is its timeout.
    let _ =
        wait_until("the end of a sleep", runtime.as_ref(), &Signal::default(), duration, || {
            None::<()>
        });
}
