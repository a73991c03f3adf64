//! A `Request` or a `Completion` inside an error that creel keeps must not leave its waiter waiting.

use std::any::Any;
use std::fmt::Debug;
use std::sync::{Mutex, mpsc};

use anyhow::{Error, Result};
use creel::{
    AsyncDispatcher, Completion, Job, JobError, Phase, Reason, Request, RequestError, Scheduler,
    Service, ServiceHandle,
};

use crate::support::*;

#[derive(Debug, thiserror::Error)]
enum AppError<T: Debug + 'static> {
    #[error("no route")]
    Holds(T),
    #[error("cannot forward")]
    Source(#[source] crossbeam_channel::SendError<T>),
    #[error("cannot forward")]
    Field { attempt: u32, unsent: mpsc::TrySendError<T> },
}

type Shape<T> = (&'static str, fn(T) -> Error);

fn shapes<T: Debug + Send + Sync + 'static>() -> Vec<Shape<T>> {
    fn refusal<T: Send + 'static>(value: T) -> Error {
        let gone = AsyncDispatcher::new("gone").handle();
        gone.post(value).unwrap_err().into()
    }
    use crossbeam_channel as crossbeam;
    vec![
        ("a refusal", refusal),
        ("a refusal in a context", |value| refusal(value).context("forwarding")),
        ("std's SendError", |value| mpsc::SendError(value).into()),
        ("std's TrySendError", |value| mpsc::TrySendError::Full(value).into()),
        ("crossbeam's SendError", |value| crossbeam::SendError(value).into()),
        ("crossbeam's TrySendError", |value| crossbeam::TrySendError::Full(value).into()),
        ("crossbeam's timeout", |value| crossbeam::SendTimeoutError::Timeout(value).into()),
        ("a user's error", |value| AppError::Holds(value).into()),
        ("a user's error's source", |value| AppError::Source(crossbeam::SendError(value)).into()),
        ("a user's error's field", |value| {
            AppError::Field { attempt: 1, unsent: mpsc::TrySendError::Full(value) }.into()
        }),
        ("an I/O error", |value| std::io::Error::other(mpsc::SendError(value)).into()),
    ]
}

/// Makes creel keep the error, and returns what keeps it.
type Keeper = fn(Error) -> Box<dyn Any>;

fn failed_tree(service: impl Service) -> Box<dyn Any> {
    let tree = ServiceHandle::new(service);
    let _ = tree.init().and_then(|()| tree.start());
    assert_ne!(failures(tree.stop()), [""; 0]);
    Box::new(tree)
}

fn once(error: Error) -> impl Fn(u32) -> Result<()> + Send + Sync {
    let error = Mutex::new(Some(error));
    move |_| error.lock().unwrap().take().map_or(Ok(()), Err)
}

fn failed_callback(kind: Kind, error: Error) -> Box<dyn Any> {
    let (service, engine) = kind.named("e").build();
    engine.on(once(error));
    engine.submit(0).unwrap();
    failed_tree(service)
}

fn failed_job(job: Job<()>) -> Box<dyn Any> {
    let scheduler = Scheduler::builder("jobs").build();
    let job = scheduler.handle().submit_job(job).unwrap();
    let tree = started(scheduler);
    job.wait_final(PATIENCE).unwrap();
    Box::new((tree, job))
}

fn assert_frees_waiters(keep: Keeper) {
    let dispatcher = AsyncDispatcher::new("events");
    let (scheduler, events) = (Scheduler::builder("jobs").build(), dispatcher.handle());
    let (jobs, (forward, requests)) = (scheduler.handle(), mpsc::channel());
    events.on_owned(move |request: Request<u8, u8>, _| Ok(forward.send(request)?)).unwrap();
    let _tree = started(root().with(dispatcher).with(scheduler));

    for (name, shape) in shapes::<Request<u8, u8>>() {
        let events = events.clone();
        let caller = background(move || events.request::<u8, u8>(1, PATIENCE / 2));
        let _kept = keep(shape(requests.recv_timeout(PATIENCE).unwrap()));
        assert!(matches!(caller.join(), Err(RequestError::Unanswered)), "a request in {name}");
    }
    for (name, shape) in shapes::<Completion<()>>() {
        let (forward, completions) = mpsc::channel();
        let job = jobs.submit_job(Job::detached(move |done| Ok(forward.send(done)?))).unwrap();
        let _kept = keep(shape(completions.recv_timeout(PATIENCE).unwrap()));
        let outcome = job.wait_timeout(PATIENCE);
        assert!(matches!(outcome, Err(JobError::CompletionDropped)), "a completion in {name}");
    }
}

#[test]
fn a_handlers_error_frees_the_waiter() {
    assert_frees_waiters(|error| failed_callback(Kind::Dispatcher, error));
}

#[test]
fn a_tasks_error_frees_the_waiter() {
    assert_frees_waiters(|error| failed_callback(Kind::Execute, error));
    assert_frees_waiters(|error| failed_callback(Kind::Delay, error));
}

#[test]
fn a_threads_error_frees_the_waiter() {
    assert_frees_waiters(|error| {
        // After a stop request, a refusal would be no failure.
        let tree = started(spawning("s", || Err(error)));
        assert_eq!(failures(tree.wait_timeout(PATIENCE)).len(), 1);
        Box::new(tree)
    });
}

#[test]
fn a_hooks_error_frees_the_waiter() {
    assert_frees_waiters(|error| failed_tree(hooked("s", Phase::Start, |_| Err(error))));
}

#[test]
fn a_jobs_error_frees_the_waiter_before_anybody_takes_it() {
    assert_frees_waiters(|error| failed_job(Job::new(|_| Err(error))));
    assert_frees_waiters(|error| failed_job(Job::detached(|_done| Err(error))));
    assert_frees_waiters(|error| {
        failed_job(Job::detached(|done| {
            done.complete(Err(error));
            Ok(())
        }))
    });
}

#[test]
fn an_error_of_on_unfinished_frees_the_waiter() {
    assert_frees_waiters(|error| {
        let (service, engine) = Kind::Execute.named("e").on_unfinished(once(error)).build();
        engine.submit(0).unwrap();
        let tree = ServiceHandle::new(service);
        assert_eq!(failures(tree.stop()).len(), 1);
        Box::new(tree)
    });
}

#[test]
fn an_error_that_gave_up_its_value_keeps_its_messages_and_its_reason() {
    let gone = AsyncDispatcher::new("gone").handle();
    let error = Error::from(gone.post(String::new()).unwrap_err()).context("forwarding");
    let text = format!("`s` failed in start: {error:#}");
    let tree = ServiceHandle::new(hooked("s", Phase::Start, |_| Err(error)));
    assert_eq!(failures(tree.init().and_then(|()| tree.start())), [text]);
    assert_eq!(tree.failure().unwrap().find(), Some(&Reason::Stopped));
}

#[test]
fn an_error_that_holds_no_such_value_keeps_its_type() {
    for text in ["plain", "expected (f(..))"] {
        let fails = hooked("s", Phase::Start, move |_| Err(AppError::Holds(text).into()));
        let tree = ServiceHandle::new(fails);
        tree.init().and_then(|()| tree.start()).unwrap_err();
        assert!(tree.failure().unwrap().cause().is::<AppError<&str>>(), "{text}");
    }
}
