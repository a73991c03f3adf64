//! An event that its poster waits for an answer to.

use std::any::Any;
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, mem};

use creel_core::sync::Ordering::SeqCst;
use creel_core::sync::{AtomicBool, Mutex};
use creel_core::{
    Awaited, Needs, Refused, Role, Signal, WaitError, Waiter, block, note_held_value,
};
use creel_engine::Wait;
use derive_where::derive_where;

use crate::context::EventContext;
use crate::handle::DispatcherHandle;

/// The event that [`DispatcherHandle::request`] posts: a query of type `Q` that awaits an `A`.
///
/// A by-value handler can keep it, or pass it to another thread, and reply later. If it is dropped
/// without a reply, or ends up in an error that fails a service or a job, its caller fails at once.
pub struct Request<Q, A> {
    /// What is asked.
    pub query: Q,
    asker: Asker<A>,
}

/// One end of a request. The answer is over once either end has been dropped without one.
struct Asker<A>(Arc<Slot<A>>);

struct Slot<A> {
    answer: Mutex<Answer<A>>,
    changed: Signal,
}

enum Answer<A> {
    Awaited,
    Given(A),
    /// It has been taken, or will never come, or is no longer wanted.
    Over,
}

impl<A> Slot<A> {
    fn is_awaited(&self) -> bool {
        matches!(*self.answer.lock(), Answer::Awaited)
    }

    /// Settles an answer that is still awaited. Otherwise it hands `answer` back.
    fn settle(&self, answer: Answer<A>) -> Option<Answer<A>> {
        let mut current = self.answer.lock();
        if !matches!(*current, Answer::Awaited) {
            return Some(answer);
        }
        *current = answer;
        drop(current);
        self.changed.notify();
        None
    }
}

impl<A> AsRef<Signal> for Slot<A> {
    fn as_ref(&self) -> &Signal {
        &self.changed
    }
}

impl<A> Drop for Asker<A> {
    fn drop(&mut self) {
        self.0.settle(Answer::Over);
    }
}

impl<Q, A> Request<Q, A> {
    /// Answers the caller. False if it has been answered before, or has given up.
    pub fn reply(&self, answer: A) -> bool {
        self.asker.0.settle(Answer::Given(answer)).is_none()
    }
}

impl<Q: fmt::Debug, A> fmt::Debug for Request<Q, A> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        note_held_value();
        f.debug_tuple("Request").field(&self.query).finish()
    }
}

/// A request got no answer.
#[derive_where(Debug)]
#[derive(thiserror::Error)]
#[non_exhaustive]
pub enum RequestError<Q> {
    /// The dispatcher did not accept it.
    #[error(transparent)]
    Refused(Refused<Q>),
    /// It was dropped without a reply.
    #[error("the request was dropped without a reply")]
    Unanswered,
    /// The timeout passed, or the caller must not wait.
    #[error("the request got no reply: {0}")]
    Wait(#[source] WaitError),
}

impl DispatcherHandle {
    /// Posts a [`Request<Q, A>`](Request) and waits for its reply. `timeout` covers the wait for
    /// room too. In one of the dispatcher's own handlers it is an error, and nothing is posted. In another
    /// engine's callback it waits, unless that would close a cycle.
    ///
    /// `Q` and `A` must both be exactly the handler's, or the request is refused as having none.
    pub fn request<Q: Send + 'static, A: Send + 'static>(
        &self,
        query: Q,
        timeout: Duration,
    ) -> Result<A, RequestError<Q>> {
        block(self.request_as(Waiter::Thread(timeout), query))
    }

    /// As [`request`](Self::request), for a task, whose runtime provides any timeout.
    ///
    /// If the future is dropped while it waits for room, the request was not accepted. If that is
    /// later, the handler still gets the request, and its [`reply`](Request::reply) is false.
    pub async fn request_async<Q: Send + 'static, A: Send + 'static>(
        &self,
        query: Q,
    ) -> Result<A, RequestError<Q>> {
        self.request_as(Waiter::Task, query).await
    }

    async fn request_as<Q: Send + 'static, A: Send + 'static>(
        &self,
        waiter: Waiter,
        query: Q,
    ) -> Result<A, RequestError<Q>> {
        let (shared, parts) = (&self.shared, &self.shared.parts);
        if parts.identity.own_worker().is_some() {
            return Err(RequestError::Wait(WaitError::Deadlock));
        }
        shared.release_to_caller();
        let slot =
            Arc::new(Slot { answer: Mutex::new(Answer::Awaited), changed: Signal::default() });
        let (request, _listening) =
            (Request { query, asker: Asker(slot.clone()) }, Asker(slot.clone()));
        let waiter_now = waiter.counting_down(|| parts.life.now());
        // Once the handlers have had the request, any thread may hold it, and reply.
        let delivered = waiter.party().map(|_| Arc::new(AtomicBool::new(false)));
        match (waiter, &delivered) {
            (Waiter::Thread(timeout), Some(delivered)) => {
                shared.post_marked(request, delivered, Wait::For(timeout))
            }
            (Waiter::Thread(timeout), None) => self.post_timeout(request, timeout),
            (Waiter::Task, _) => self.post_async(request).await,
        }
        .map_err(|refused| RequestError::Refused(refused.map(|request| request.query)))?;
        let awaited = || {
            let (shared, slot) = (shared.clone(), Arc::downgrade(&slot));
            let needs = move || {
                let is_queued = delivered.as_ref().is_some_and(|delivered| !delivered.load(SeqCst));
                let is_held = || {
                    let inbox = shared.inbox.lock();
                    inbox.holds.len > 0
                        && inbox
                            .known_route::<Request<Q, A>>()
                            .is_some_and(|route| inbox.routes[route as usize].hold.is_some())
                };
                match (is_queued || is_held())
                    && slot.upgrade().is_some_and(|slot| slot.is_awaited())
                {
                    false => Needs::Nobody,
                    true if shared.parts.life.is_halted() => shared.parts.meter.hand_over_needs(),
                    true if is_queued => shared.consumer_needs(),
                    true => shared.held_needs(u64::MAX),
                }
            };
            let what = format!("a reply from `{}`", parts.identity.path());
            Awaited { what, needs: Box::new(needs) }
        };
        let waited = parts
            .gate
            .wait(&slot, waiter_now(), awaited, || (!slot.is_awaited()).then_some(()))
            .await;
        let answer = mem::replace(&mut *slot.answer.lock(), Answer::Over);
        match answer {
            Answer::Given(answer) => Ok(answer),
            _ => Err(waited.err().map_or(RequestError::Unanswered, RequestError::Wait)),
        }
    }
}

type Question = Box<dyn FnOnce(&mut EventContext) -> Box<dyn Any + Send> + Send>;
/// The event of [`DispatcherHandle::ask`].
pub(crate) type Asked = Request<Question, Box<dyn Any + Send>>;

impl DispatcherHandle {
    /// Runs `question` on the dispatcher's thread, in turn with the events, and waits for its answer as
    /// [`request`](Self::request) does. That is how another thread reads a [`Local`](crate::Local) or asks a
    /// router's [`Machines`](crate::Machines). A panic in `question` is logged, and leaves it unanswered.
    pub fn ask<A: Send + 'static>(
        &self,
        timeout: Duration,
        question: impl FnOnce(&mut EventContext) -> A + Send + 'static,
    ) -> Result<A, RequestError<()>> {
        block(self.ask_as(Waiter::Thread(timeout), question))
    }

    /// As [`ask`](Self::ask), for a task. It is cancelled as [`request_async`](Self::request_async) is.
    pub async fn ask_async<A: Send + 'static>(
        &self,
        question: impl FnOnce(&mut EventContext) -> A + Send + 'static,
    ) -> Result<A, RequestError<()>> {
        self.ask_as(Waiter::Task, question).await
    }

    async fn ask_as<A: Send + 'static>(
        &self,
        waiter: Waiter,
        question: impl FnOnce(&mut EventContext) -> A + Send + 'static,
    ) -> Result<A, RequestError<()>> {
        self.shared.answers.get_or_init(|| {
            // Added as by an outsider, so that the handler is no service's.
            let _outsider = Role::enter_any(None);
            let _ = self.logging_failures().on_owned(|Request { query, asker }: Asked, cx| {
                asker.0.settle(Answer::Given(query(cx)));
                Ok(())
            });
        });
        let question: Question = Box::new(|cx| Box::new(question(cx)));
        match self.request_as::<_, Box<dyn Any + Send>>(waiter, question).await {
            Ok(answer) => Ok(*answer.downcast().expect("the answer is the question's")),
            Err(RequestError::Refused(refused)) => Err(RequestError::Refused(refused.map(drop))),
            Err(RequestError::Unanswered) => Err(RequestError::Unanswered),
            Err(RequestError::Wait(error)) => Err(RequestError::Wait(error)),
        }
    }
}
