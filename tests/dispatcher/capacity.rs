//! Full queues, and the ceiling above them.

use std::cell::Cell;
use std::time::Duration;

use creel::{
    CompositeService, DispatcherHandle, InvalidSetting, Reason, Service, ServiceContext,
    ServiceHandle,
};

use crate::support::*;

#[test]
fn the_default_capacity_is_65_536_events_with_the_running_one() {
    let (tree, events) = running(builder());
    events.on(|(): &(), _| Ok(()));
    let hold = occupy(&events);
    assert_eq!((0..70_000).take_while(|_| events.try_post(()).is_ok()).count(), 65_535);
    hold.release();
    tree.stop().unwrap();
}

#[test]
fn a_full_queue_refuses_each_impatient_form_and_hands_the_value_back() {
    let (tree, events) = running(builder().capacity(1));
    let log = record::<u32>(&events);
    let hold = occupy(&events);
    let refusals = [
        events.try_post(1u32),
        events.post_timeout(1, Duration::ZERO),
        events.post_timeout(1, BRIEF),
        events.sender().try_post(1),
        events.sender().post_timeout(1, BRIEF),
        events.try_post_all([1]).map_err(|refused| refused.map(|batch| batch[0])),
        events.post_all_timeout([1], BRIEF).map_err(|refused| refused.map(|batch| batch[0])),
    ];
    for refused in refusals.map(Result::unwrap_err) {
        assert_eq!((refused.reason(), refused.into_inner()), (Reason::Full, 1));
    }
    hold.release();
    tree.stop().unwrap();
    assert_eq!((log.entries().len(), events.status().totals.refused), (0, 7));
}

#[test]
fn a_refusal_converts_into_anyhow_for_a_value_that_is_only_send() {
    let (_tree, events) = running(builder());
    let post = || anyhow::Ok(events.post(Cell::new(1))?);
    assert_eq!(Reason::of(&post().unwrap_err()), Some(Reason::NoHandler));
}

#[test]
fn a_blocked_post_gets_in_as_soon_as_one_event_is_done() {
    let (tree, events) = running(builder().capacity(3));
    let log = record::<u32>(&events);
    events.on(|hold: &Hold, _| {
        hold.here();
        Ok(())
    });
    flush(&events);
    let holds = [Hold::new(), Hold::new(), Hold::new()];
    events.post_all(holds.clone()).unwrap();
    let poster = events.clone();
    let blocked = background(move || poster.post_timeout(1u32, Duration::MAX));
    assert_eq!(events.post_timeout(2u32, BRIEF).unwrap_err().reason(), Reason::Full);
    holds[0].release();
    blocked.join().unwrap();
    holds.iter().for_each(Hold::release);
    tree.stop().unwrap();
    assert_eq!(log.entries(), [1]);
}

#[test]
fn many_posters_get_everything_through_a_capacity_of_one() {
    let (tree, events) = running(builder().capacity(1));
    events.on(|(): &(), cx| {
        assert_eq!(cx.handle().status().totals.pending, 1);
        Ok(())
    });
    let posters = [(); 8].map(|()| {
        let events = events.clone();
        background(move || (0..250).for_each(|_| events.post(()).unwrap()))
    });
    posters.into_iter().for_each(Background::join);
    tree.stop().unwrap();
    assert_eq!(events.status().totals.finished, 2000);
}

#[test]
fn a_batch_gets_in_whole_or_not_at_all() {
    let (tree, events) = running(builder().capacity(3));
    let log = record::<u32>(&events);
    let hold = occupy(&events);
    assert_eq!(events.try_post_all([1u32, 2, 3]).unwrap_err().into_inner(), [1, 2, 3]);
    events.try_post_all([4u32, 5]).unwrap();
    events.try_post_all([0u32; 0]).unwrap();
    hold.release();
    tree.stop().unwrap();
    assert_eq!(log.entries(), [4, 5]);
}

#[test]
fn a_batch_above_capacity_gets_in_once_the_queue_is_empty() {
    let (tree, events) = running(builder().capacity(3).headroom(10));
    let log = record::<u32>(&events);
    let hold = occupy(&events);
    assert_eq!(events.post_all_timeout(0..9u32, BRIEF).unwrap_err().reason(), Reason::Full);
    assert_eq!(events.post_all(0..14u32).unwrap_err().reason(), Reason::Ceiling);
    hold.release();
    events.post_all_timeout(0..9u32, PATIENCE).unwrap();
    tree.stop().unwrap();
    assert_eq!(log.entries(), Vec::from_iter(0..9));
}

#[test]
fn a_handler_never_blocks_on_its_own_dispatcher_through_any_handle() {
    let (tree, events) = running(builder().capacity(1));
    let log = record::<u32>(&events);
    let (captured, sender) = (events.clone(), events.sender());
    events.on(move |(): &(), cx| {
        cx.post(1u32)?;
        captured.post(2u32)?;
        sender.post(3u32)?;
        captured.post_all([4u32, 5])?;
        Ok(cx.post(6u32)?)
    });
    events.post(()).unwrap();
    tree.stop().unwrap();
    assert_eq!(log.entries(), [1, 2, 3, 4, 5, 6]);
}

#[test]
fn follow_ups_fill_the_queue_for_try_post() {
    let (tree, events) = running(builder().capacity(10));
    record::<u32>(&events);
    events.on(|(): &(), cx| {
        (0..9u32).try_for_each(|n| cx.post(n))?;
        assert_eq!(cx.handle().try_post(9u32).unwrap_err().reason(), Reason::Full);
        Ok(())
    });
    flush(&events);
    events.post(()).unwrap();
    flush(&events);
    tree.stop().unwrap();
}

#[test]
fn a_full_queue_before_start_refuses_outsiders_at_once_and_admits_hooks() {
    struct Poster(DispatcherHandle);
    impl Service for Poster {
        fn name(&self) -> &str {
            "poster"
        }

        fn init(&mut self, _: &ServiceContext) -> anyhow::Result<()> {
            Ok(self.0.post(3u32)?)
        }
    }
    let (dispatcher, events) = build(builder().capacity(1));
    let log = record::<u32>(&events);
    events.post(1u32).unwrap();
    assert_eq!(events.post_timeout(2u32, PATIENCE).unwrap_err().reason(), Reason::NotStarted);
    started(CompositeService::new("master").with(Poster(events)).with(dispatcher)).stop().unwrap();
    assert_eq!(log.entries(), [1, 3]);
}

#[test]
fn a_capacity_of_zero_fails_init_by_name() {
    let (dispatcher, events) = build(builder().capacity(0));
    let error = ServiceHandle::new(dispatcher).init().unwrap_err();
    assert_eq!(error.failure().unwrap().find::<InvalidSetting>().unwrap().setting, "capacity");
    assert_eq!(events.post(()).unwrap_err().reason(), Reason::Stopped);
}

#[test]
fn timers_have_a_ceiling_too() {
    let (_sim, events) = simulated(builder().capacity(1).headroom(1));
    record::<u32>(&events);
    let first = events.post_after(1u32, SECOND).unwrap();
    events.post_after(2u32, SECOND).unwrap();
    assert_eq!(events.post_after(3u32, SECOND).unwrap_err().reason(), Reason::Ceiling);
    first.cancel();
    events.post_after(3u32, SECOND).unwrap();
}
