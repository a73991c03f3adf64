//! Terms of a standby supervisor that end at an awkward moment.

use creel::{AsyncDispatcher, CompositeService, ServiceHandle, Supervisor};

use crate::common::{Log, PATIENCE};

#[test]
fn a_term_that_ends_before_the_dispatcher_starts_does_not_fail_that_start() {
    let unfinished = Log::<u32>::new();
    let saved = unfinished.clone();
    let dispatcher =
        AsyncDispatcher::builder("events").on_unfinished(move |n: u32| saved.save(n)).build();
    let events = dispatcher.handle();
    let (standby, switch) = Supervisor::standby("active", move || {
        events.on(|_: &u32, _| Ok(()));
        events.post(1_u32).unwrap();
        events.post_after(2_u32, PATIENCE).unwrap();
        CompositeService::new("term")
    });
    let tree = ServiceHandle::new(CompositeService::new("root").with(dispatcher).with(standby));
    tree.init().and_then(|()| switch.on()).and_then(|()| switch.off()).unwrap();

    tree.start().and_then(|()| tree.stop()).unwrap();
    assert_eq!(unfinished.entries(), [1]);
}
