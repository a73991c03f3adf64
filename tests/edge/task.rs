//! A minimal executor, whose every poll a test can place.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};

use crate::common::Log;

pub(crate) type Boxed<'a, T> = Pin<Box<dyn Future<Output = T> + Send + 'a>>;

/// A future, which must be `Send`, and the wake-ups that it has had since its last poll.
pub(crate) struct Task<'a, T> {
    future: Boxed<'a, T>,
    wakes: Log<()>,
}

struct OnWake<F>(F);

impl<F: Fn()> Wake for OnWake<F> {
    fn wake(self: Arc<Self>) {
        (self.0)();
    }
}

impl<'a, T> Task<'a, T> {
    pub(crate) fn new(future: impl Future<Output = T> + Send + 'a) -> Self {
        Self { future: Box::pin(future), wakes: Log::new() }
    }

    /// A task that has begun to wait.
    #[track_caller]
    pub(crate) fn pending(future: impl Future<Output = T> + Send + 'a) -> Self {
        let mut task = Self::new(future);
        assert!(task.poll().is_pending(), "the future did not have to wait");
        task
    }

    pub(crate) fn poll(&mut self) -> Poll<T> {
        self.poll_with(|| ())
    }

    /// Polls with a waker that calls `code` once it has noted the wake-up.
    pub(crate) fn poll_with(&mut self, code: impl Fn() + Send + Sync + 'static) -> Poll<T> {
        self.wakes = Log::new();
        let wakes = self.wakes.clone();
        let waker = Waker::from(Arc::new(OnWake(move || {
            wakes.push(());
            code();
        })));
        self.future.as_mut().poll(&mut Context::from_waker(&waker))
    }

    pub(crate) fn is_woken(&self) -> bool {
        !self.wakes.entries().is_empty()
    }

    #[track_caller]
    pub(crate) fn wait_until_woken(&self) {
        self.wakes.wait_for(());
    }

    /// Polls a pending task after each wake-up and at no other time, so a lost one fails the test.
    #[track_caller]
    pub(crate) fn finish(mut self) -> T {
        loop {
            self.wait_until_woken();
            if let Poll::Ready(answer) = self.poll() {
                return answer;
            }
        }
    }
}

#[track_caller]
pub(crate) fn block_on<T>(future: impl Future<Output = T> + Send) -> T {
    let mut task = Task::new(future);
    match task.poll() {
        Poll::Ready(answer) => answer,
        Poll::Pending => task.finish(),
    }
}
