//! A router inside another handler, and posts that miss a router's type.

use creel::{EventContext, EventHandler, To};

use crate::support::*;

struct Tagged(ToJob);

/// It does not pass `registered` on.
struct Untag(JobRouter);

impl EventHandler<Tagged> for Untag {
    fn handle(&mut self, event: &Tagged, cx: &mut EventContext) -> anyhow::Result<()> {
        self.0.handle(&event.0, cx)
    }
}

fn post_tagged<const N: usize>(rig: &Rig, events: [ToJob; N]) {
    events.into_iter().for_each(|event| assert!(rig.events.post(Tagged(event)).is_ok()));
}

#[test]
fn timeouts_work_inside_a_handler_of_another_type() {
    let rig = Rig::with(router(), |events, router| _ = events.register(Untag(router)));
    post_tagged(&rig, [to(1, Open), to(1, Start)]);
    rig.sim.advance(LIMIT * 60);
    assert_eq!(rig.ended.entries(), ["1 Lost [] at 60s"]);
    let status = rig.events.status();
    assert_eq!([status.totals.refused, status.late, status.missed, status.timers], [0; 4]);
    rig.sim.stop().unwrap();
}

#[test]
fn a_wrapper_of_the_same_type_needs_nothing_for_timeouts_or_postponing() {
    let rig = Rig::with(router(), |events, mut router| {
        events.on(move |to: &ToJob, cx| router.handle(to, cx));
    });
    send!(rig, 1, Open, Note(1), Start);
    rig.sim.advance(LIMIT);
    assert_eq!(rig.ended.entries(), ["1 Lost [1] at 60s"]);
    assert_eq!(rig.account(), [4, 0, 0]);
}

#[test]
fn a_wrapper_of_another_type_postpones_through_handle_owned() {
    let rig = Rig::with(router(), |events, mut router| {
        events.on_owned(move |Tagged(to), cx| router.handle_owned(to, cx)).unwrap();
    });
    post_tagged(&rig, [to(1, Open), to(1, Note(1)), to(1, Start), to(2, Open), to(2, Note(2))]);
    rig.sim.advance(LIMIT);
    assert_eq!(rig.ended.entries(), ["1 Lost [1] at 60s"]);
    rig.sim.stop().unwrap();
    assert_eq!((rig.account(), rig.unfinished.entries()), ([5, 0, 1], vec![to(2, Note(2))]));
}

#[test]
fn a_wrapper_that_only_lends_an_event_to_postpone_is_told_what_to_do() {
    let rig = Rig::with(router(), |events, router| _ = events.register(Untag(router)));
    post_tagged(&rig, [to(1, Open), to(1, Note(1))]);
    assert!(rig.failure().contains("`handle_owned`"));
}

#[test]
fn a_refusal_names_the_registered_type_that_is_near() {
    let rig = Rig::new(router());
    let wrong_id = rig.events.post(To::<i32, JobEvent>::new(1, Open)).unwrap_err().to_string();
    let no_id = rig.events.post(JobEvent::from(Open)).unwrap_err().to_string();
    for text in [wrong_id, no_id] {
        assert!(text.contains("there are handlers for") && text.contains("To<u32, "), "{text}");
    }
    let unrelated = rig.events.post("text").unwrap_err().to_string();
    assert!(!unrelated.contains("To<"), "{unrelated}");
}
