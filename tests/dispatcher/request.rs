//! Request and reply.

use std::time::Duration;

use creel::{DispatcherHandle, Reason, Request, RequestError, WaitError};

use crate::support::*;

type Double = Request<u32, u32>;

fn ask(events: &DispatcherHandle, timeout: Duration) -> Result<u32, RequestError<u32>> {
    events.request(21, timeout)
}

#[test]
fn each_caller_gets_the_first_reply_to_its_own_request() {
    let (tree, events) = running(builder().capacity(2));
    events.on(|request: &Double, _| {
        assert!(request.reply(request.query * 2) && !request.reply(0));
        Ok(())
    });
    let callers = [0, 1000, 2000].map(|first: u32| {
        let events = events.clone();
        let ask = move |n| assert_eq!(events.request::<_, u32>(n, Duration::MAX).unwrap(), n * 2);
        background(move || (first..first + 500).for_each(ask))
    });
    callers.into_iter().for_each(Background::join);
    tree.stop().unwrap();
}

#[test]
fn another_thread_can_reply_later() {
    let (_tree, events) = running(builder());
    let (sender, requests) = crossbeam_channel::unbounded();
    events.on_owned(move |request: Double, _| Ok(sender.send(request)?)).unwrap();
    let caller = background(move || ask(&events, PATIENCE));
    assert!(requests.recv_timeout(PATIENCE).unwrap().reply(42));
    assert_eq!(caller.join().unwrap(), 42);
}

#[test]
fn a_request_times_out_and_a_late_reply_learns_of_it() {
    let (sim, events) = simulated(builder());
    let (sender, requests) = crossbeam_channel::unbounded();
    events.on_owned(move |request: Double, _| Ok(sender.send(request)?)).unwrap();
    for timeout in [Duration::ZERO, SECOND] {
        assert!(matches!(ask(&events, timeout), Err(RequestError::Wait(WaitError::TimedOut))));
        assert_eq!(sim.now(), timeout);
        assert!(!requests.try_recv().unwrap().reply(42));
    }
}

#[test]
fn a_request_that_is_dropped_fails_its_caller_at_once() {
    let (_tree, events) = running(builder());
    let ignoring = events.on(|_: &Double, _| Ok(()));
    assert!(matches!(ask(&events, PATIENCE), Err(RequestError::Unanswered)));
    ignoring.remove();
    events.on_owned(|_: Double, _| panic!("no answer")).unwrap();
    assert!(matches!(ask(&events, PATIENCE), Err(RequestError::Unanswered)));
}

#[test]
fn a_request_that_a_stop_discards_fails_its_caller() {
    let (tree, events) = running(builder().discard_on_stop());
    events.on(|_: &Double, _| panic!("it was to be discarded"));
    let (hold, asker) = (occupy(&events), events.clone());
    let caller = background(move || ask(&asker, Duration::MAX));
    eventually(|| (events.status().totals.pending == 2).then_some(()));
    tree.request_stop();
    assert_eq!(events.flush_timeout(PATIENCE), Err(WaitError::Stopped));
    hold.release();
    assert!(matches!(caller.join(), Err(RequestError::Unanswered)));
}

#[test]
fn a_refused_request_hands_its_query_back() {
    let (_tree, events) = running(builder().capacity(1));
    events.on(|_: &Double, _| Ok(()));
    let hold = occupy(&events);
    let Err(RequestError::Refused(refused)) = ask(&events, BRIEF) else { panic!("not refused") };
    assert_eq!((refused.reason(), refused.into_inner()), (Reason::Full, 21));
    hold.release();
}

#[test]
fn a_request_to_ones_own_dispatcher_is_an_error_and_posts_nothing() {
    let (tree, events) = running(builder());
    events.on(|_: &Double, _| Ok(()));
    events.on(|(): &(), cx| {
        assert!(matches!(ask(cx.handle(), PATIENCE), Err(RequestError::Wait(WaitError::Deadlock))));
        Ok(())
    });
    events.post(()).unwrap();
    tree.stop().unwrap();
    assert_eq!(events.status().totals.accepted, 1);
}
