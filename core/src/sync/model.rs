//! The primitives under the model checker: shuttle's, in the shape of the real ones.
//!
//! The clock stands still. So no timeout covers up a lost wake-up, and a schedule replays exactly.

use std::ops::{Add, Deref, DerefMut};
use std::sync::{PoisonError, TryLockError};
use std::time::Duration;

pub use shuttle::sync::atomic::{AtomicBool, AtomicU8, AtomicU64, AtomicUsize};
pub use shuttle::thread::sleep as nap;
pub use shuttle::thread_local;

macro_rules! global {
    ($(#[$meta:meta])* static $name:ident: $type:ty = $value:expr;) => {
        shuttle::lazy_static! { $(#[$meta])* static ref $name: $type = $value; }
    };
}
pub(crate) use global;

/// A time, counted from the present.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Instant(Duration);

impl Instant {
    /// Always the same.
    pub fn now() -> Self {
        Self(Duration::ZERO)
    }

    /// Always zero.
    pub fn elapsed(&self) -> Duration {
        Duration::ZERO
    }

    /// A later time, if there is one.
    pub fn checked_add(&self, duration: Duration) -> Option<Self> {
        self.0.checked_add(duration).map(Self)
    }
}

impl Add<Duration> for Instant {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self(self.0 + duration)
    }
}

/// Lets the checker switch threads. It is no yield, after which the PCT scheduler would run all
/// others first, and so hardly ever let a spin come up empty.
pub fn pause_for(duration: Duration) {
    shuttle::thread::sleep(duration);
}

/// A spin of one round.
pub fn spin_until(mut is_over: impl FnMut() -> bool) -> bool {
    is_over() || {
        pause_for(Duration::ZERO);
        false
    }
}

/// A mutex that knows no poison.
#[derive(Debug, Default)]
pub struct Mutex<T>(shuttle::sync::Mutex<T>);

impl<T> Mutex<T> {
    /// An unlocked mutex.
    pub const fn new(value: T) -> Self {
        Self(shuttle::sync::Mutex::new(value))
    }

    /// The value.
    pub fn into_inner(self) -> T {
        self.0.into_inner().unwrap_or_else(PoisonError::into_inner)
    }

    /// Waits for the lock.
    pub fn lock(&self) -> MutexGuard<'_, T> {
        let held = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        MutexGuard { mutex: self, held: Some(held) }
    }

    /// No holder hangs in a model, so the timeout never passes.
    pub fn try_lock_for(&self, _: Duration) -> Option<MutexGuard<'_, T>> {
        Some(self.lock())
    }

    /// Takes the lock if it is free.
    pub fn try_lock(&self) -> Option<MutexGuard<'_, T>> {
        let held = match self.0.try_lock() {
            Ok(held) => held,
            Err(TryLockError::Poisoned(poisoned)) => poisoned.into_inner(),
            Err(TryLockError::WouldBlock) => return None,
        };
        Some(MutexGuard { mutex: self, held: Some(held) })
    }
}

/// Holds a [`Mutex`].
#[derive(Debug)]
pub struct MutexGuard<'a, T> {
    mutex: &'a Mutex<T>,
    held: Option<shuttle::sync::MutexGuard<'a, T>>,
}

const HELD: &str = "only a wait lets go of the lock";

impl<T> Deref for MutexGuard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.held.as_ref().expect(HELD)
    }
}

impl<T> DerefMut for MutexGuard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        self.held.as_mut().expect(HELD)
    }
}

/// A condition variable that waits on a borrowed guard.
#[derive(Debug, Default)]
pub struct Condvar(shuttle::sync::Condvar);

/// How a timed wait has ended.
#[derive(Debug)]
pub struct Waited(bool);

impl Waited {
    /// Whether the deadline had passed.
    pub fn timed_out(&self) -> bool {
        self.0
    }
}

impl Condvar {
    /// One that nobody waits on.
    pub fn new() -> Self {
        Self::default()
    }

    /// Waits for a notification.
    pub fn wait<T>(&self, guard: &mut MutexGuard<'_, T>) {
        let woken = self.0.wait(guard.held.take().expect(HELD));
        guard.held = Some(woken.unwrap_or_else(PoisonError::into_inner));
    }

    /// Waits for a notification, unless the deadline has come already: a later one never does.
    pub fn wait_until<T>(&self, guard: &mut MutexGuard<'_, T>, deadline: Instant) -> Waited {
        let is_due = deadline <= Instant::now();
        if is_due {
            guard.held = None;
            *guard = guard.mutex.lock();
        } else {
            self.wait(guard);
        }
        Waited(is_due)
    }

    /// Wakes any one waiter.
    pub fn notify_one(&self) {
        self.0.notify_one();
    }

    /// Wakes all waiters.
    pub fn notify_all(&self) {
        self.0.notify_all();
    }
}

/// Threads that can tell whether they have finished, which shuttle's cannot.
pub mod thread {
    use std::io;
    use std::sync::{Arc, Weak};

    pub use shuttle::thread::{Result, ThreadId, current, panicking, yield_now};

    /// Sets a thread up.
    #[derive(Debug, Default)]
    pub struct Builder(shuttle::thread::Builder);

    impl Builder {
        /// For a thread without a name.
        pub fn new() -> Self {
            Self::default()
        }

        /// Names the thread.
        pub fn name(self, name: String) -> Self {
            Self(self.0.name(name))
        }

        /// Starts the thread.
        pub fn spawn<T: Send + 'static>(
            self,
            body: impl FnOnce() -> T + Send + 'static,
        ) -> io::Result<JoinHandle<T>> {
            let life = Arc::new(());
            let alive = Arc::downgrade(&life);
            let thread = self.0.spawn(move || {
                let _life = life;
                body()
            })?;
            Ok(JoinHandle { thread, alive })
        }
    }

    /// The right to join a thread.
    #[derive(Debug)]
    pub struct JoinHandle<T> {
        thread: shuttle::thread::JoinHandle<T>,
        alive: Weak<()>,
    }

    impl<T> JoinHandle<T> {
        /// Waits for the thread to end.
        pub fn join(self) -> Result<T> {
            self.thread.join()
        }

        /// Whether the thread's function has returned.
        pub fn is_finished(&self) -> bool {
            self.alive.strong_count() == 0
        }
    }
}

/// The checker needs no spin to wait for a lock.
pub type BriefMutex<T> = Mutex<T>;
/// Holds a [`BriefMutex`].
pub type BriefGuard<'a, T> = MutexGuard<'a, T>;

/// A model has no cores.
pub(super) fn current_core() -> Option<usize> {
    None
}
