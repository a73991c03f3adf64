use std::cell::Cell;
use std::collections::BTreeMap;
use std::mem;
use std::task::{Context, Poll, Waker};

use crate::sync::Ordering::{Relaxed, SeqCst};
use crate::sync::{
    AtomicU64, AtomicUsize, Condvar, Instant, LastWaker, Mutex, after_locks, thread_local,
};

thread_local! {
    static HAS_WOKEN_TASK: Cell<bool> = const { Cell::new(false) };
}

/// Whether the calling thread has woken a task since it last asked.
#[inline]
pub fn has_woken_task() -> bool {
    HAS_WOKEN_TASK.try_with(Cell::take).unwrap_or(false)
}

/// Wakes threads and tasks that wait for a change to state kept elsewhere.
///
/// The waiter calls [`watch`](Self::watch) and then looks at the state; the other side changes the
/// state and then calls [`notify`](Self::notify). No wake-up is lost if the state is behind a lock
/// or in `SeqCst` atomics.
#[derive(Debug, Default)]
pub struct Signal {
    watchers: AtomicUsize,
    epoch: AtomicU64,
    /// By their watch's key. This lock also guards the gap between a last look at `epoch` and a sleep.
    wakers: Mutex<BTreeMap<u64, Waker>>,
    changed: Condvar,
    last_waker: LastWaker,
}

impl Signal {
    /// Wakes all watchers. Without any, it is one load.
    #[inline]
    pub fn notify(&self) {
        if self.watchers.load(SeqCst) > 0 {
            self.wake_watchers();
        }
    }

    fn wake_watchers(&self) {
        self.last_waker.note();
        self.epoch.fetch_add(1, SeqCst);
        let wakers = mem::take(&mut *self.wakers.lock());
        self.changed.notify_all();
        for waker in wakers.into_values() {
            let _ = HAS_WOKEN_TASK.try_with(|has_woken| has_woken.set(true));
            after_locks(move || waker.wake());
        }
    }

    /// Begins to watch for notifications.
    pub fn watch(&self) -> Watch<'_> {
        self.watchers.fetch_add(1, SeqCst);
        Watch { signal: self, seen: self.epoch.load(SeqCst), key: None }
    }
}

impl AsRef<Signal> for Signal {
    fn as_ref(&self) -> &Signal {
        self
    }
}

/// One thread's or task's interest in a [`Signal`].
#[derive(Debug)]
pub struct Watch<'a> {
    signal: &'a Signal,
    seen: u64,
    /// That of the task's waker, once it has left one.
    key: Option<u64>,
}

impl Watch<'_> {
    /// Sleeps until there has been a notification since the last call (true), or until the deadline.
    pub fn sleep(&mut self, deadline: Option<Instant>) -> bool {
        let mut lock = self.signal.wakers.lock();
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
        self.signal.last_waker.spin_until(|| self.notified()) || self.sleep(deadline)
    }

    /// For a task: the answer of `look`, or a wake-up at the next notification.
    pub fn poll_until<T>(
        &mut self,
        cx: &mut Context<'_>,
        look: impl FnOnce() -> Option<T>,
    ) -> Poll<T> {
        self.notified();
        look().map_or_else(|| self.wake_when_notified(cx), Poll::Ready)
    }

    /// Has the task woken once there has been a notification since [`notified`](Self::notified) was
    /// last called. The answer is always `Pending`, so a stream of notifications keeps no executor busy.
    pub fn wake_when_notified<T>(&mut self, cx: &mut Context<'_>) -> Poll<T> {
        static KEYS: std::sync::atomic::AtomicU64 = std::sync::atomic::AtomicU64::new(0);
        let (key, waker) =
            (*self.key.get_or_insert_with(|| KEYS.fetch_add(1, Relaxed)), cx.waker().clone());
        let mut wakers = self.signal.wakers.lock();
        if self.signal.epoch.load(SeqCst) == self.seen {
            let _earlier = wakers.insert(key, waker);
            drop(wakers);
        } else {
            drop(wakers);
            waker.wake();
        }
        Poll::Pending
    }

    /// Whether there has been a notification since the last call.
    pub fn notified(&mut self) -> bool {
        let epoch = self.signal.epoch.load(SeqCst);
        mem::replace(&mut self.seen, epoch) != epoch
    }
}

impl Drop for Watch<'_> {
    fn drop(&mut self) {
        self.signal.watchers.fetch_sub(1, SeqCst);
        let _waker = self.key.and_then(|key| self.signal.wakers.lock().remove(&key));
    }
}
