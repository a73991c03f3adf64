use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use creel_core::{Reason, Refused, WaitError, Waiter, block};
use creel_engine::{EngineStatus, Wait};
use derive_where::derive_where;

use crate::alarm;
use crate::flush_wait::flush;
use crate::shared::Shared;
use crate::timer::Timer;

/// Posts events to an [`AsyncDispatcher`](crate::AsyncDispatcher) and registers its handlers. It is
/// cheap to clone, and works before the dispatcher has started.
#[derive(Clone, Debug)]
#[doc(alias = "Dispatcher", alias = "getEventHandler")]
pub struct DispatcherHandle {
    pub(crate) shared: Arc<Shared>,
    pub(crate) logs_failures: bool,
}

impl DispatcherHandle {
    pub(crate) fn new(shared: Arc<Shared>) -> Self {
        Self { shared, logs_failures: false }
    }

    /// Posts an event, and waits while the queue is full.
    ///
    /// If one post returns before another begins, on any threads and of any types, its event is
    /// handled first. Events posted before start are kept.
    ///
    /// It does not wait in one of the dispatcher's own handlers, nor where the wait would close a
    /// cycle: there it goes over capacity. It is refused if the type has no handler, if the queue
    /// is full before start, and once the dispatcher is stopping, except on the threads of the
    /// services that stop with it.
    #[inline]
    pub fn post<E: Send + 'static>(&self, event: E) -> Result<(), Refused<E>> {
        self.shared.post(event, Wait::FOREVER)
    }

    /// As [`post`](Self::post), but a full queue refuses the event at once, on any thread.
    #[inline]
    pub fn try_post<E: Send + 'static>(&self, event: E) -> Result<(), Refused<E>> {
        self.shared.post(event, Wait::None)
    }

    /// As [`post`](Self::post), but waits at most `timeout` for room.
    #[inline]
    pub fn post_timeout<E: Send + 'static>(
        &self,
        event: E,
        timeout: Duration,
    ) -> Result<(), Refused<E>> {
        self.shared.post(event, Wait::For(timeout))
    }

    /// As [`post`](Self::post), for a task. If the future is dropped, the event was not accepted.
    #[inline]
    pub async fn post_async<E: Send + 'static>(&self, event: E) -> Result<(), Refused<E>> {
        self.shared.post_async(event).await
    }

    /// As [`post`](Self::post), for all of these events or none, with nothing between them. A batch
    /// above the capacity gets in when the queue is empty.
    pub fn post_all<E: Send + 'static>(
        &self,
        events: impl IntoIterator<Item = E>,
    ) -> Result<(), Refused<Vec<E>>> {
        self.post_all_timeout(events, Duration::MAX)
    }

    /// As [`post_all`](Self::post_all), but a full queue refuses the events at once.
    pub fn try_post_all<E: Send + 'static>(
        &self,
        events: impl IntoIterator<Item = E>,
    ) -> Result<(), Refused<Vec<E>>> {
        self.shared.post_all(events.into_iter().collect(), Wait::None)
    }

    /// As [`post_all`](Self::post_all), but waits at most `timeout` for room.
    pub fn post_all_timeout<E: Send + 'static>(
        &self,
        events: impl IntoIterator<Item = E>,
        timeout: Duration,
    ) -> Result<(), Refused<Vec<E>>> {
        self.shared.post_all(events.into_iter().collect(), Wait::For(timeout))
    }

    /// As [`post_all`](Self::post_all), for a task. If the future is dropped, no event was accepted.
    pub async fn post_all_async<E: Send + 'static>(
        &self,
        events: impl IntoIterator<Item = E>,
    ) -> Result<(), Refused<Vec<E>>> {
        self.shared.post_all_async(events.into_iter().collect()).await
    }

    /// Posts `event` once `delay` has passed, and never earlier. Before start, the delay counts
    /// from start. Timers that are due at the same time keep the order in which they were set.
    ///
    /// It never blocks. A timer that is not due at a stop, or is set during one, does not fire: see
    /// [`on_unfinished_timer`](crate::DispatcherBuilder::on_unfinished_timer). It is refused as
    /// [`post`](Self::post) is, or with as many timers set as the capacity and the headroom together.
    pub fn post_after<E: Send + 'static>(
        &self,
        event: E,
        delay: Duration,
    ) -> Result<Timer, Refused<E>> {
        Timer::set(&self.shared, event, (delay, None), alarm::once)
    }

    /// Posts what `make` returns, every `period`, until it is cancelled. `make` runs on the
    /// dispatcher's thread. A dispatcher that falls behind skips beats instead of piling them up.
    ///
    /// It is refused as [`post_after`](Self::post_after) is, and for a period of zero.
    pub fn post_every<E: Send + 'static, F: FnMut() -> E + Send + 'static>(
        &self,
        period: Duration,
        make: F,
    ) -> Result<Timer, Refused<F>> {
        if period.is_zero() {
            let refused = self.shared.refuse::<E, _>(Reason::ZeroPeriod, make);
            return Err(refused.with_detail("a period must be longer than zero"));
        }
        Timer::set(&self.shared, make, (period, Some(period)), |make| make)
    }

    /// A sender for one type, which lets its holder do nothing else.
    pub fn sender<E: Send + 'static>(&self) -> EventSender<E> {
        EventSender { shared: self.shared.clone(), event: PhantomData }
    }

    /// Waits until all events accepted so far, and their follow-ups, are handled, even while others
    /// keep posting. Timers that are not due are not waited for.
    ///
    /// It is an error in one of the dispatcher's own handlers, before start, and if events are
    /// unfinished. In another engine's callback it waits, unless that would close a cycle.
    pub fn flush(&self) -> Result<(), WaitError> {
        block(flush(&self.shared, Waiter::THREAD))
    }

    /// As [`flush`](Self::flush), but waits at most `timeout`.
    pub fn flush_timeout(&self, timeout: Duration) -> Result<(), WaitError> {
        block(flush(&self.shared, Waiter::Thread(timeout)))
    }

    /// As [`flush`](Self::flush), for a task.
    pub async fn flush_async(&self) -> Result<(), WaitError> {
        flush(&self.shared, Waiter::Task).await
    }

    /// The dispatcher's counters, and the handler that is running.
    pub fn status(&self) -> EngineStatus {
        self.shared.status()
    }
}

/// Posts events of one type, in the same order as all others. See [`DispatcherHandle::sender`].
#[derive_where(Clone, Debug)]
pub struct EventSender<E> {
    shared: Arc<Shared>,
    event: PhantomData<fn(E)>,
}

impl<E: Send + 'static> EventSender<E> {
    /// As [`DispatcherHandle::post`].
    #[inline]
    pub fn post(&self, event: E) -> Result<(), Refused<E>> {
        self.shared.post(event, Wait::FOREVER)
    }

    /// As [`DispatcherHandle::try_post`].
    #[inline]
    pub fn try_post(&self, event: E) -> Result<(), Refused<E>> {
        self.shared.post(event, Wait::None)
    }

    /// As [`DispatcherHandle::post_timeout`].
    #[inline]
    pub fn post_timeout(&self, event: E, timeout: Duration) -> Result<(), Refused<E>> {
        self.shared.post(event, Wait::For(timeout))
    }

    /// As [`DispatcherHandle::post_async`].
    #[inline]
    pub async fn post_async(&self, event: E) -> Result<(), Refused<E>> {
        self.shared.post_async(event).await
    }
}
