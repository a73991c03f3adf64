//! What a dispatcher hands over besides a discarded backlog.

use std::time::Duration;

use anyhow::ensure;
use creel::{AsyncDispatcher, Phase};

use crate::harness::{Hook, Log, check_each, root, spawn, start, until_stopped};
use crate::subject::{Kind, Setup};

#[test]
fn the_events_behind_a_failure_are_handed_over_in_order() {
    // A dispatcher times its first 128 calls, and runs later ones in a loop of another kind.
    check_each([(false, 1), (true, 1), (false, 132)], |(discards, failing)| {
        let setup = Setup {
            capacity: failing as usize + 3,
            discards,
            ..Setup::new(Kind::Dispatcher, "events")
        };
        let (root, events) = setup.add(root(), move |n| {
            ensure!(n != failing, "broken");
            Ok(())
        });
        let tree = start(root)?;
        let accepted = events.until_stopped(failing + 5);
        let failure = tree.wait().expect_err("a handler has failed");
        assert!(format!("{failure:?}").contains("broken"), "{failure:?}");
        assert_eq!(events.run.all(), Vec::from_iter(0..=failing));
        events.assert_accounts_for(&accepted);
        Ok(())
    });
}

#[test]
fn each_timer_that_is_set_around_a_stop_fires_or_is_handed_over_once() {
    type Tick = (char, u32);
    const LATER: Duration = Duration::from_secs(3600);

    check_each([false, true], |now| {
        let (ended, set) = (Log::<Tick>::new(), Log::new());
        let (fired, due, early) = (ended.clone(), ended.clone(), ended.clone());
        let dispatcher = AsyncDispatcher::builder("events")
            .on_unfinished(|(): ()| Ok(()))
            .on_unfinished(move |tick: Tick| {
                assert_eq!(tick, ('o', 0), "only this one can be due before the stop");
                due.push(tick);
                Ok(())
            })
            .on_unfinished_timer(move |tick: Tick, left| {
                assert_eq!(left, LATER * tick.1);
                early.push(tick);
                Ok(())
            })
            .build();
        let [events, outside, late] = [(); 3].map(|()| dispatcher.handle());
        events.on(move |&tick: &Tick, _| {
            assert_eq!(tick, ('o', 0), "it is not due, or was set during the stop");
            fired.push(tick);
            Ok(())
        });
        let by_handler = set.clone();
        events.on(move |(): &(), cx| {
            cx.post_after::<Tick>(('h', 1), LATER)?;
            by_handler.push(1);
            Ok(())
        });
        let hook = Hook(Phase::Stop, move || {
            Ok(late.post_after::<Tick>(('s', 0), Duration::ZERO).map(drop)?)
        });
        let tree = start(root().with(dispatcher).with(hook))?;
        events.post(())?;
        let outsider =
            spawn(move || until_stopped(2, |n| outside.post_after(('o', n), LATER * n).map(drop)));
        if now { tree.stop_now() } else { tree.stop() }?;
        let mut of_outsider = ended.of('o');
        of_outsider.sort_unstable();
        assert_eq!([of_outsider, ended.of('h'), ended.of('s')], [outsider(), set.all(), vec![0]]);
        let status = events.status();
        assert_eq!((status.timers, status.totals.pending), (0, 0));
        assert_eq!(status.totals.accepted, 1 + ended.all().len() as u64);
        Ok(())
    });
}
