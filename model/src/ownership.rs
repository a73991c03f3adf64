//! Services that own handlers on a dispatcher which outlives them.

use std::time::Duration;

use anyhow::{bail, ensure};
use creel::{
    AsyncDispatcher, CompositeService, DispatcherHandle, Phase, Reason, Service, ServiceContext,
    ServiceError, ServiceHandle, Supervisor, Switch,
};

use crate::harness::{Hook, Log, Outcome, check, check_each, root, spawn, start};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Seen {
    Init,
    Event(u32),
    HandlerDropped,
    Stop,
    Off,
}

/// The handler fails on this event.
const POISON: u32 = 13;

struct Term {
    events: DispatcherHandle,
    log: Log<Seen>,
}

struct Captured(Log<Seen>);

impl Drop for Captured {
    fn drop(&mut self) {
        self.0.push(Seen::HandlerDropped);
    }
}

impl Service for Term {
    fn name(&self) -> &str {
        "term"
    }

    fn init(&mut self, _: &ServiceContext) -> Outcome {
        self.log.push(Seen::Init);
        let captured = Captured(self.log.clone());
        self.events.on(move |&n: &u32, _| {
            captured.0.push(Seen::Event(n));
            ensure!(n != POISON, "poisoned");
            Ok(())
        });
        Ok(())
    }

    fn stop(&mut self, _: &ServiceContext) -> Outcome {
        self.log.push(Seen::Stop);
        Ok(())
    }
}

struct Rig {
    events: DispatcherHandle,
    log: Log<Seen>,
    unfinished: Log<u32>,
}

impl Rig {
    /// Also gives a root with the dispatcher, and a factory of terms.
    fn new(capacity: usize) -> (Rig, CompositeService, impl FnMut() -> Term + Send + 'static) {
        let (log, unfinished) = (Log::new(), Log::new());
        let saved = unfinished.clone();
        let save = move |n: u32| {
            saved.push(n);
            Ok(())
        };
        let dispatcher =
            AsyncDispatcher::builder("events").capacity(capacity).on_unfinished(save).build();
        let (events, seen) = (dispatcher.handle(), log.clone());
        let rig = Rig { events: events.clone(), log, unfinished };
        (rig, root().with(dispatcher), move || Term { events: events.clone(), log: seen.clone() })
    }

    fn standby() -> anyhow::Result<(Rig, ServiceHandle, Switch)> {
        let (rig, root, factory) = Rig::new(8);
        let (standby, switch) = Supervisor::standby("active", factory);
        Ok((rig, start(root.with(standby))?, switch))
    }

    fn supervised(capacity: usize) -> anyhow::Result<(Rig, ServiceHandle)> {
        let (rig, root, factory) = Rig::new(capacity);
        let supervisor = Supervisor::new("again", factory).backoff(Duration::ZERO, Duration::ZERO);
        Ok((rig, start(root.with(supervisor))?))
    }

    fn handled(&self) -> Vec<u32> {
        let event = |seen| if let Seen::Event(n) = seen { Some(n) } else { None };
        self.log.all().into_iter().filter_map(event).collect()
    }

    /// Asserts that each accepted event had one end, and that terms and their calls did not overlap.
    #[track_caller]
    fn assert_accounts_for(&self, accepted: &[u32]) {
        let (log, mut ended) = (self.log.all(), [self.handled(), self.unfinished.all()].concat());
        ended.sort_unstable();
        let mut accepted = accepted.to_vec();
        accepted.sort_unstable();
        assert_eq!(ended, accepted, "{log:?}");
        let mut is_up = false;
        for seen in &log {
            match seen {
                Seen::Init => assert!(!std::mem::replace(&mut is_up, true), "{log:?}"),
                Seen::Stop => assert!(std::mem::take(&mut is_up), "{log:?}"),
                Seen::Event(_) => assert!(is_up, "{log:?}"),
                _ => {}
            }
        }
        assert!(!is_up, "{log:?}");
    }
}

fn unless_stopping(outcome: Result<(), ServiceError>) -> Outcome {
    match outcome {
        Err(ServiceError::Stopping { .. }) => Ok(()),
        other => Ok(other?),
    }
}

#[test]
fn events_wait_in_order_for_the_successor_of_a_failed_child() {
    check_each([1, 8], |capacity| {
        let (rig, tree) = Rig::supervised(capacity)?;
        let posted = [POISON, 1, POISON, 2, 3];
        posted.into_iter().try_for_each(|n| rig.events.post(n))?;
        rig.events.flush()?;
        assert_eq!(rig.handled(), posted);
        tree.stop()?;
        rig.assert_accounts_for(&posted);
        Ok(())
    });
}

#[test]
fn a_flush_waits_for_the_last_held_event_while_the_successor_handles_it() {
    check(|| {
        let (rig, tree) = Rig::supervised(8)?;
        [POISON, 1].into_iter().try_for_each(|n| rig.events.post(n))?;
        rig.events.flush()?;
        assert_eq!(rig.handled(), [POISON, 1]);
        Ok(tree.stop()?)
    });
}

#[test]
fn a_successor_may_post_to_a_dispatcher_that_is_full_of_held_events() {
    check(|| {
        let (rig, root, mut term) = Rig::new(2);
        let (events, mut successor_posts) = (rig.events.clone(), false);
        let factory = move || {
            let (events, posts) = (events.clone(), std::mem::replace(&mut successor_posts, true));
            let post = move || if posts { Ok(events.post(3_u32)?) } else { Ok(()) };
            CompositeService::new("child").with(term()).with(Hook(Phase::Start, post))
        };
        let supervisor = Supervisor::new("again", factory).backoff(Duration::ZERO, Duration::ZERO);
        let tree = start(root.with(supervisor))?;
        rig.events.post(POISON)?;
        rig.log.wait_for(Seen::Stop);
        rig.events.post_all([1_u32, 2])?;
        rig.log.wait_for(Seen::Event(3));
        tree.stop()?;
        rig.assert_accounts_for(&[POISON, 1, 2, 3]);
        Ok(())
    });
}

#[test]
fn a_stop_during_a_restart_runs_or_hands_over_each_held_event() {
    check(|| {
        let (rig, tree) = Rig::supervised(8)?;
        rig.events.post_all([POISON, 1, 2])?;
        rig.log.wait_for(Seen::Stop);
        tree.stop()?;
        assert_eq!([rig.handled(), rig.unfinished.all()].concat(), [POISON, 1, 2]);
        rig.assert_accounts_for(&[POISON, 1, 2]);
        Ok(())
    });
}

#[test]
fn nothing_of_a_term_runs_after_its_off_has_returned() {
    check(|| {
        let (rig, tree, switch) = Rig::standby()?;
        for n in 0..2_u32 {
            switch.on()?;
            rig.events.post(n)?;
            switch.off()?;
            rig.log.push(Seen::Off);
            rig.events.flush().ok();
            assert_eq!(rig.log.all().last(), Some(&Seen::Off), "{:?}", rig.log.all());
            assert_eq!(rig.events.post(9_u32).unwrap_err().reason(), Reason::NoHandler);
        }
        tree.stop()?;
        rig.assert_accounts_for(&[0, 1]);
        Ok(())
    });
}

#[test]
fn a_switch_from_outside_and_from_a_handler_may_race_with_a_stop() {
    check_each([false, true], |stops_now| {
        let (rig, tree, switch) = Rig::standby()?;
        let own = switch.clone();
        rig.events.on(move |&on: &bool, _| unless_stopping(if on { own.on() } else { own.off() }));
        let events = rig.events.clone();
        let outsider = spawn(move || {
            unless_stopping(switch.on())?;
            let accepted = events.post(1_u32).is_ok().then_some(1);
            unless_stopping(switch.off()).map(|()| accepted)
        });
        rig.events.post_all([true, false, true])?;
        rig.log.wait_for(Seen::Init);
        let stopped = if stops_now { tree.stop_now() } else { tree.stop() };
        // A stop now leaves the handler's own events unfinished.
        ensure!(stopped.is_ok() || stops_now, "{stopped:?}");
        rig.assert_accounts_for(outsider()?.as_slice());
        Ok(())
    });
}

#[test]
fn each_on_for_a_term_that_does_not_come_up_gets_the_failure() {
    check(|| {
        let (standby, switch) =
            Supervisor::standby("active", || Hook(Phase::Start, || bail!("no lease")));
        let (tree, other) = (start(standby)?, switch.clone());
        let other = spawn(move || other.on());
        assert!(switch.on().is_err());
        assert!(other().is_err());
        Ok(tree.stop()?)
    });
}
