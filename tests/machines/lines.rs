//! Stays, lines for the rest, timeouts from data, and what a hook gets.

use creel::{Machines, Outcome, Table, TransitionError};

use crate::common::Log;
use crate::support::*;

#[test]
fn a_stay_runs_its_hook_and_no_exit_or_entry_hook() {
    let mut machine = Table::<Job, JobEvent, Vec<&str>>::builder(Running)
        .stay::<Note>(Running, |ran, _, _| Ok(ran.push("stay")))
        .arc::<Start>(Running, Running)
        .choose::<Open>(Running, [New, Waiting, Done, Lost], |_, _, _| Ok(New))
        .on_exit(Running, |ran, _| Ok(ran.push("exit")))
        .on_entry(Running, |ran, _| Ok(ran.push("entry")))
        .build()
        .unwrap()
        .machine(Vec::new());
    assert_eq!(machine.fire(Note(1), &mut ()).unwrap(), Outcome::Ignored);
    assert_eq!(machine.fire(Start, &mut ()).unwrap(), Outcome::Entered);
    assert_eq!(machine.data(), &["stay", "exit", "entry"]);
}

#[test]
fn stays_do_not_put_a_timeout_off() {
    let rig = Rig::new(router());
    send!(rig, 1, Open, Start);
    for note in 0..8 {
        send!(rig, 1, Note(note));
        rig.sim.advance(SECOND * 9);
    }
    assert_eq!(rig.ended.entries(), ["1 Lost [0, 1, 2, 3, 4, 5, 6] at 60s"]);
}

#[test]
fn one_line_ignores_or_forbids_only_what_no_other_declares() {
    let lines = || {
        Table::<Job, JobEvent>::builder(New).choose::<Open>(
            New,
            [Waiting, Running, Done, Lost],
            |_, _, _| Ok(Waiting),
        )
    };
    let mut lenient = lines().ignore_rest().forbid::<Cancel>(New).build().unwrap().machine(());
    assert_eq!(lenient.fire(Start, &mut ()).unwrap(), Outcome::Ignored);
    assert!(matches!(lenient.fire(Cancel, &mut ()), Err(TransitionError::Forbidden { .. })));
    assert_eq!(lenient.fire(Open, &mut ()).unwrap(), Outcome::Entered);

    let mut strict = lines().forbid_rest().ignore::<Cancel>(New).build().unwrap().machine(());
    assert!(matches!(strict.fire(Start, &mut ()), Err(TransitionError::Forbidden { .. })));
    assert_eq!(strict.fire(Cancel, &mut ()).unwrap(), Outcome::Ignored);
    assert_eq!(strict.fire(Open, &mut ()).unwrap(), Outcome::Entered);
}

#[test]
fn stays_postponements_and_the_rest_count_as_declared() {
    let mut undeclared = lines().build().unwrap().undeclared();
    undeclared.retain(|(state, _)| [Waiting, Running].contains(state));
    assert_eq!(undeclared, [(Waiting, "Open"), (Waiting, "Overdue"), (Running, "Open")]);
    assert_eq!(lines().ignore_rest().build().unwrap().undeclared(), []);
    assert_eq!(lines().forbid_rest().build().unwrap().undeclared(), []);
}

#[test]
fn diagrams_show_stays_postponements_and_timeouts_from_data() {
    let timed = || lines().timeout_from(Running, |_| LIMIT, || Overdue);
    let table = timed().build().unwrap();
    let (mermaid, dot) = (table.to_mermaid(), table.to_dot());
    for line in [
        "s1: Pause (postponed)<br>Note (postponed)<br>Finish (postponed)\n",
        "s2: Note (stays)\n",
        "s2 --> s4: Cancel<br>Overdue (timeout)\n",
    ] {
        assert!(mermaid.contains(line), "{mermaid}");
    }
    for label in [r"Waiting\nPause (postponed)\n", r"Running\nNote (stays)", "Overdue (timeout)"] {
        assert!(dot.contains(label), "{dot}");
    }
    assert_eq!(timed().ignore_rest().build().unwrap().to_mermaid(), mermaid);
}

#[test]
fn a_timeout_comes_from_the_data_at_each_entry() {
    let rig = Rig::new(router_of(lines().timeout_from(
        Running,
        |notes| SECOND * notes.last().copied().unwrap_or(5),
        || Overdue,
    )));
    send!(rig, 1, Open, Start, Note(30));
    send!(rig, 2, Open, Start, Note(30), Pause, Start);
    rig.sim.advance(LIMIT);
    assert_eq!(rig.ended.entries(), ["1 Lost [30] at 5s", "2 Lost [30] at 30s"]);
}

#[test]
fn a_hook_learns_its_machines_id_and_state() {
    let (jobs, seen) = (Machines::new(), Log::<(u32, Job)>::new());
    let (own, log) = (jobs.clone(), seen.clone());
    let lines = lines().on_entry(Lost, move |_, _| log.save(own.current()));
    let rig = Rig::with(router(), |events, _| _ = events.register(router_of(lines).share(&jobs)));
    send!(rig, 7, Open, Cancel);
    send!(rig, 8, Open, Start, Cancel);
    rig.sim.stop().unwrap();
    assert_eq!(seen.entries(), [(7, Waiting), (8, Running)]);
}

#[test]
fn a_hook_takes_its_payload_by_value_after_the_other_handlers_have_seen_it() {
    let seen = Log::<ToJob>::new();
    let (taken, lent) = (seen.clone(), seen.clone());
    let lines =
        lines().stay_owned::<Open>(Running, move |_, open: Open, _| taken.save(to(0, open)));
    let lines = lines.on_owned::<Overdue>(Waiting, Running, |_, _: Overdue, _| Ok(()));
    let rig = Rig::new(router_of(lines));
    send!(rig, 1, Open, Note(4), Overdue);
    rig.events.on(move |to: &ToJob, _| lent.save(to.clone()));
    send!(rig, 1, Open);
    assert_eq!(rig.job(1), Some((Running, vec![4])));
    assert_eq!(seen.entries(), [to(1, Open), to(0, Open)]);
    assert_eq!(rig.account(), [4, 0, 0]);
}
