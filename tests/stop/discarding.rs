//! `discard_on_stop` and `stop_now`.

use std::time::Duration;

use creel::{CompositeService, Job, JobError, Phase, Scheduler};

use crate::support::*;

#[test]
fn a_discarding_stop_lets_a_running_job_finish_uninterrupted() {
    let (builder, hold) = (Scheduler::builder("e").discard_on_stop(), Hold::new());
    let inside = hold.clone();
    let job = builder.handle().submit("g", move |cx| {
        inside.here();
        cx.sleep(Duration::ZERO)?;
        Ok((cx.is_stopping(), cx.is_interrupted()))
    });
    let tree = ManualTree::started(builder.build());
    hold.reached();
    tree.request_stop();
    tree.reach_wait_for_idle();
    hold.release();
    tree.wait_timeout(PATIENCE).unwrap();
    assert_eq!(job.unwrap().wait_timeout(PATIENCE).unwrap(), (true, false));
}

#[test]
fn neither_a_discarding_stop_nor_a_stop_now_waits_for_a_detached_job() {
    for now in [false, true] {
        let (saved, (kept, completions)) = (Log::<String>::new(), crossbeam_channel::unbounded());
        let log = saved.clone();
        let builder = Scheduler::builder("e").on_unfinished(move |id, _| log.save(id.to_string()));
        let builder = if now { builder } else { builder.discard_on_stop() };
        let job = Job::<()>::detached(move |done| Ok(kept.send(done)?)).group("g");
        let job = builder.handle().submit_job(job).unwrap();
        let tree = ManualTree::started(builder.build());
        let completion = completions.recv_timeout(PATIENCE).unwrap();
        if now {
            tree.request_stop_now()
        } else {
            tree.request_stop()
        }
        tree.wait_timeout(PATIENCE).unwrap();
        assert_eq!(saved.entries(), ["g_1"]);
        assert!(completion.context().is_interrupted());
        assert!(matches!(job.wait_timeout(PATIENCE), Err(JobError::Stopped)));
    }
}

#[test]
fn a_discarding_engine_hands_over_the_follow_ups_of_its_running_call() {
    for kind in kinds() {
        let ((service, engine), hold) = (kind.named("e").discarding().build(), Hold::new());
        let (own, inside) = (engine.clone(), hold.clone());
        engine.on(move |item| {
            inside.here();
            Ok(own.submit(item + 1)?)
        });
        engine.submit(0).unwrap();
        let tree = ManualTree::started(service);
        hold.reached();
        tree.request_stop();
        tree.reach_wait_for_idle();
        hold.release();
        tree.wait_timeout(PATIENCE).unwrap();
        assert_eq!((engine.saved.entries(), engine.counts()), (vec![1], [1, 1, 0]));
    }
}

#[test]
fn a_stop_now_discards_in_every_engine_also_in_the_middle_of_an_orderly_stop() {
    for (kind, midway) in kinds().flat_map(|kind| [(kind, false), (kind, true)]) {
        let (service, engine) = kind.named("e").build();
        let hold = engine.hold_at(1);
        engine.submit_all(0..4);
        let tree = ManualTree::started(root().with(service));
        hold.reached();
        if midway {
            tree.request_stop();
            tree.reach_wait_for_idle();
        }
        tree.request_stop_now();
        hold.release();
        tree.wait_timeout(PATIENCE).unwrap();
        assert_eq!((engine.saved.entries(), engine.counts()), (vec![2, 3], [2, 2, 0]));
    }
}

#[test]
fn a_stop_now_of_a_subtree_leaves_the_engines_outside_it_running() {
    for kind in kinds() {
        let [(inner_service, inner), (outer_service, outer)] =
            ["inner", "outer"].map(|name| kind.named(name).build());
        let holds = [&inner, &outer].map(|engine| engine.hold_at(0));
        [&inner, &outer].iter().for_each(|engine| engine.submit_all(0..3));
        let part = CompositeService::new("part").with(inner_service);
        let tree = ManualTree::started(root().with(part).with(outer_service));
        holds.iter().for_each(Hold::reached);
        let part = tree.find("r/part").unwrap();
        part.request_stop_now();
        holds.iter().for_each(Hold::release);
        part.wait_timeout(PATIENCE).unwrap();
        outer.submit(3).unwrap();
        tree.stop().unwrap();
        assert_eq!((inner.saved.entries(), outer.ran.entries()), (vec![1, 2], vec![0, 1, 2, 3]));
    }
}

#[test]
fn a_stop_now_interrupts_a_running_job_while_a_drain_hook_holds_the_stop_up() {
    let (builder, draining, slept) = (Scheduler::builder("e"), Hold::new(), Log::<String>::new());
    let (inside, log) = (draining.clone(), slept.clone());
    let job = builder.handle().submit("g", move |cx| {
        log.push("begun");
        log.save(format!("{:?}", cx.sleep(HOUR)))
    });
    let drains = hooked("drains", Phase::Drain, move |_| {
        inside.here();
        Ok(())
    });
    let tree = ManualTree::started(root().with(builder.build()).with(drains));
    slept.wait_for("begun");
    tree.request_stop();
    draining.reached();
    tree.request_stop_now();
    slept.wait_for("Err(Stopped)");
    draining.release();
    tree.wait_timeout(PATIENCE).unwrap();
    job.unwrap().wait_timeout(PATIENCE).unwrap();
}
