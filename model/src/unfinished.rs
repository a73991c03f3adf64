//! What a dispatcher hands over besides a discarded backlog.

use std::time::Duration;

use anyhow::ensure;
use creel::{AsyncDispatcher, Phase};

use crate::harness::{Hook, Log, check_each, root, spawn, start, until_stopped};
use crate::subject::{Kind, Setup};

#[test]
fn the_events_behind_a_failure_are_handed_over_in_order() {
    check_each([false, true], |discards| {
        let setup = Setup { capacity: 4, discards, ..Setup::new(Kind::Dispatcher, "events") };
        let (root, events) = setup.add(root(), |n| {
            ensure!(n != 1, "broken");
            Ok(())
        });
        let tree = start(root)?;
        let accepted = events.until_stopped(6);
        let failure = tree.wait().expect_err("a handler has failed");
        assert!(format!("{failure:?}").contains("broken"), "{failure:?}");
        assert_eq!(events.run.all(), [0, 1]);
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
                assert_eq!(tick, ('o', 0), "only this one can be due");
                due.push(tick);
                Ok(())
            })
            .on_unfinished_timer(move |tick: Tick, left| {
                assert_eq!(left, if tick == ('o', 0) { Duration::ZERO } else { LATER });
                early.push(tick);
                Ok(())
            })
            .build();
        let [events, outside, late] = [(); 3].map(|()| dispatcher.handle());
        events.on(move |&tick: &Tick, _| {
            assert_eq!(tick, ('o', 0), "it has fired early");
            fired.push(tick);
            Ok(())
        });
        let by_handler = set.clone();
        events.on(move |(): &(), cx| {
            cx.post_after::<Tick>(('h', 0), LATER)?;
            by_handler.push(0);
            Ok(())
        });
        let hook =
            Hook(Phase::Stop, move || Ok(late.post_after::<Tick>(('s', 0), LATER).map(drop)?));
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
