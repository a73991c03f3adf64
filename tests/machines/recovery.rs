//! Hearing of changes, saving them by the batch, and bringing machines back.

use std::time::Duration;

use creel::{AsyncDispatcher, Router};

use crate::common::{Hold, Log, PATIENCE, started};
use crate::support::*;

fn listening(router: JobRouter, log: &Log) -> JobRouter {
    let log = log.clone();
    router.on_change(move |change, _| {
        let (id, state, notes, left) = (change.id, change.state, change.data, change.timeout);
        let gone = if change.is_gone { " gone" } else { "" };
        log.save(format!("{id} {state:?} {notes:?} {left:?}{gone}"))
    })
}

#[test]
fn the_listener_hears_of_each_arc_stay_and_end_and_of_nothing_else() {
    let log = Log::new();
    let rig = Rig::new(listening(router(), &log).on_error(|_, _, _, _, _| Ok(())));
    send!(rig, 1, Open, Note(1), Start, Open);
    rig.sim.advance(SECOND * 20);
    send!(rig, 1, Note(2));
    rig.sim.advance(LIMIT);
    let expected = [
        "1 Waiting [] None",
        "1 Running [] Some(60s)",
        "1 Running [1] Some(60s)",
        "1 Running [1, 2] Some(40s)",
        "1 Lost [1, 2] None gone",
    ];
    assert_eq!(log.take(), expected);

    send!(rig, 2, Open, Start, Note(BAD));
    send!(rig, 3, Open);
    rig.ask(|jobs, cx| jobs.evict(cx, &3).unwrap());
    assert_eq!(
        log.take()[2..],
        ["2 Running [] None gone", "3 Waiting [] None", "3 Waiting [] None gone"]
    );
}

#[test]
fn the_listener_hears_of_a_machine_that_an_event_restores() {
    let log = Log::new();
    let router = router().restore_on::<Note>(|_, note, _| Ok((Running, vec![note.0])));
    let rig = Rig::new(listening(router, &log));
    send!(rig, 1, Note(5));
    rig.sim.run_until_idle();
    assert_eq!(log.entries(), ["1 Running [5] Some(60s)"]);
}

#[test]
fn what_queues_up_during_a_commit_is_saved_in_one_more_before_a_flush_returns() {
    let dispatcher = AsyncDispatcher::new("jobs");
    let (events, hold, commits) = (dispatcher.handle(), Hold::new(), Log::<Vec<u32>>::new());
    let changed = events.local(Vec::new());
    events.register(router().on_change(move |change, cx| Ok(cx[changed].push(*change.id))));
    let (slow, log) = (hold.clone(), commits.clone());
    events.on_batch_end(move |cx| {
        slow.here();
        log.save(std::mem::take(&mut cx[changed]))
    });
    let tree = started(dispatcher);
    events.post(to(0, Open)).unwrap();
    hold.reached();
    (1..=1000).for_each(|id| events.post(to(id, Open)).unwrap());
    hold.release();
    events.flush_timeout(PATIENCE).unwrap();
    assert_eq!(commits.entries(), [vec![0], (1..=1000).collect()]);
    tree.stop().unwrap();
}

#[test]
fn a_batch_ends_after_a_timeout_and_in_a_stop_but_not_while_idle() {
    let log = Log::new();
    let (rig, commits) = (Rig::new(listening(router(), &log)), log.clone());
    rig.events.on_batch_end(move |_| commits.save("commit"));
    send!(rig, 1, Open, Start);
    rig.sim.advance(LIMIT * 10);
    assert_eq!(log.take()[2..], ["commit", "1 Lost [] None gone", "commit"]);
    send!(rig, 2, Open);
    rig.sim.stop().unwrap();
    assert_eq!(log.take(), ["2 Waiting [] None", "commit"]);
}

#[test]
fn a_restored_machine_keeps_what_was_left_of_its_timeout() {
    let saved = Log::<(u32, Job, Notes, Option<Duration>)>::new();
    let log = saved.clone();
    let first = Rig::new(
        router().on_unfinished(move |id, state, notes, left| log.save((id, state, notes, left))),
    );
    send!(first, 1, Open, Start, Note(1));
    first.sim.advance(SECOND * 45);
    first.sim.stop().unwrap();
    let restore = |router: JobRouter, (id, state, notes, left)| {
        Router::restore(router, id, state, notes, left)
    };
    let more = [(2, Running, vec![], None), (3, Running, vec![], Some(Duration::ZERO))];
    let second = Rig::new(saved.take().into_iter().chain(more).fold(router(), restore));
    second.sim.advance(LIMIT);
    assert_eq!(second.ended.take(), ["3 Lost [] at 0ns", "1 Lost [1] at 15s", "2 Lost [] at 60s"]);
}

#[test]
fn the_last_restore_of_an_id_counts() {
    let journal = [(1, Waiting), (1, Done), (2, Done), (2, Waiting)];
    let restore = |router: JobRouter, (id, state)| router.restore(id, state, vec![], None);
    let rig = Rig::new(journal.into_iter().fold(router().linger(SECOND), restore));
    let states = || rig.ask(|jobs, cx| [1, 2].map(|id| jobs.state(cx, &id)));
    assert_eq!(states(), [Some(Done), Some(Waiting)]);
    rig.sim.advance(LIMIT);
    assert_eq!(states(), [None, Some(Waiting)]);
    rig.sim.stop().unwrap();
}
