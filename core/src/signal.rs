use crate::sync::Ordering::SeqCst;
use crate::sync::{AtomicU64, AtomicUsize, Condvar, Instant, Mutex, spin_until};

/// Wakes threads that wait for a change to state kept elsewhere.
///
/// The waiter calls [`watch`](Self::watch) and then looks at the state; the other side changes the
/// state and then calls [`notify`](Self::notify). No wake-up is lost if the state is behind a lock
/// or in `SeqCst` atomics.
#[derive(Debug, Default)]
pub struct Signal {
    watchers: AtomicUsize,
    epoch: AtomicU64,
    /// Guards the gap between a sleeper's last look at `epoch` and its sleep.
    lock: Mutex<()>,
    changed: Condvar,
}

impl Signal {
    /// Wakes all watchers. Without any, it is one load.
    #[inline]
    pub fn notify(&self) {
        if self.watchers.load(SeqCst) > 0 {
            self.epoch.fetch_add(1, SeqCst);
            drop(self.lock.lock());
            self.changed.notify_all();
        }
    }

    /// Begins to watch for notifications.
    pub fn watch(&self) -> Watch<'_> {
        self.watchers.fetch_add(1, SeqCst);
        Watch { signal: self, seen: self.epoch.load(SeqCst) }
    }
}

impl AsRef<Signal> for Signal {
    fn as_ref(&self) -> &Signal {
        self
    }
}

/// One thread's interest in a [`Signal`].
#[derive(Debug)]
pub struct Watch<'a> {
    signal: &'a Signal,
    seen: u64,
}

impl Watch<'_> {
    /// Sleeps until there has been a notification since the last call (true), or until the deadline.
    pub fn sleep(&mut self, deadline: Option<Instant>) -> bool {
        let mut lock = self.signal.lock.lock();
        while !self.notified() {
            match deadline {
                None => self.signal.changed.wait(&mut lock),
                Some(deadline) => {
                    if self.signal.changed.wait_until(&mut lock, deadline).timed_out() {
                        return false;
                    }
                }
            }
        }
        true
    }

    /// As [`sleep`](Self::sleep), but spins first, for an answer that may be microseconds away.
    pub fn spin_then_sleep(&mut self, deadline: Option<Instant>) -> bool {
        spin_until(|| self.notified()) || self.sleep(deadline)
    }

    fn notified(&mut self) -> bool {
        let epoch = self.signal.epoch.load(SeqCst);
        std::mem::replace(&mut self.seen, epoch) != epoch
    }
}

impl Drop for Watch<'_> {
    fn drop(&mut self) {
        self.signal.watchers.fetch_sub(1, SeqCst);
    }
}
