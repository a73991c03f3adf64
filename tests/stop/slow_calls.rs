//! What every engine says of a slow call: in the log, in its status and in its times.

use std::time::{Duration, Instant};

use creel::{AsyncDispatcher, Job, JobControl, LivelinessMonitor, Scheduler};

use crate::support::*;

const SLOW: Duration = Duration::from_millis(30);

/// Waits for a warning about the service at `path` that ends as given.
#[track_caller]
fn warning(path: &str, end: &str) -> String {
    let is_it = |line: &&String| line.contains(&format!("`{path}`")) && steady(line).ends_with(end);
    steady(
        logged()
            .wait_until(|lines| lines.iter().any(|line| is_it(&line)))
            .iter()
            .find(is_it)
            .unwrap(),
    )
}

#[test]
fn a_slow_call_is_warned_of_once_and_by_name_while_it_runs() {
    logged();
    for kind in kinds() {
        let name = format!("warns-{kind:?}");
        let (service, engine) = kind.named(&name).warn_after(SLOW).build();
        let hold = engine.hold_at(0);
        engine.submit(0).unwrap();
        let tree = started(service);
        let expected = format!("WARN `{name}` is held up by {}", kind.first_call());
        assert_eq!(warning(&name, kind.first_call()), expected);
        eventually(|| engine.status().running.pop().filter(|call| call.elapsed >= 4 * SLOW));
        hold.release();
        tree.stop().unwrap();
        assert_eq!(logged_about(&name).iter().filter(|line| steady(line) == expected).count(), 1);
    }
}

#[test]
fn a_slow_expiry_is_warned_of_with_its_key() {
    logged();
    let monitor = LivelinessMonitor::builder("warns-monitor", BRIEF).warn_after(SLOW);
    let monitor = monitor.key_name(u32::to_string).on_expire(|_| {
        warning("warns-monitor", "is held up by an expiry of key `7`");
        Ok(())
    });
    let keys = monitor.handle();
    keys.register(7).unwrap();
    let tree = started(monitor.build());
    eventually(|| keys.is_empty().then_some(()));
    tree.stop().unwrap();
}

#[test]
fn the_warning_of_a_slow_handler_says_how_many_posters_wait_behind_it() {
    logged();
    let (source_service, source) = Kind::Execute.named("a").build();
    let (other_service, other) = Kind::Scheduler.named("b").build();
    let dispatcher = AsyncDispatcher::builder("warns-posters").capacity(3).warn_after(SLOW).build();
    let (events, holds) = (dispatcher.handle(), [Hold::new(), Hold::new()]);
    events.on(|hold: &Hold, _| {
        hold.here();
        Ok(())
    });
    events.on(|(): &(), _| Ok(()));
    events.post_all([holds[0].clone(), holds[1].clone(), holds[1].clone()]).unwrap();
    let _tree = started(root().with(dispatcher).with(source_service).with(other_service));
    // Each batch needs the whole queue, so both posters wait all through the second call.
    for poster in [source, other] {
        let events = events.clone();
        poster.on(move |_| Ok(events.post_all([(); 3])?));
        poster.submit(0).unwrap();
        poster.blocked();
    }
    holds[0].release();
    assert_eq!(
        warning("r/warns-posters", ": 2"),
        "WARN `r/warns-posters` is held up by the handler of `Hold` registered at \
         tests/stop/slow_calls; submitters that wait for room: 2"
    );
    holds[1].release();
}

#[test]
fn the_warning_of_a_handler_that_waits_for_a_detached_job_names_that_job() {
    logged();
    let dispatcher = AsyncDispatcher::builder("warns-wait").warn_after(SLOW).build();
    let scheduler = Scheduler::builder("jobs").build();
    let (events, jobs) = (dispatcher.handle(), scheduler.handle());
    events.on(|job: &JobControl, _| Ok(job.wait_final(PATIENCE).map(drop)?));
    let _tree = started(root().with(dispatcher).with(scheduler));
    // A call is warned of once, and on a loaded machine that may be before it has begun to wait.
    eventually(|| {
        let (kept, completions) = crossbeam_channel::unbounded();
        let job = Job::<()>::detached(move |done| Ok(kept.send(done)?)).group("g");
        let (job, earlier) = (jobs.submit_job(job).unwrap(), logged_about("r/warns-wait").len());
        events.post(job.control()).unwrap();
        let line = eventually(|| logged_about("r/warns-wait").get(earlier).cloned());
        drop(completions.recv_timeout(PATIENCE).unwrap());
        line.ends_with(&format!(", waiting for job `{}`", job.id())).then_some(())
    });
}

#[test]
fn the_status_has_the_running_call_and_the_age_of_the_oldest_item() {
    for kind in kinds() {
        let (service, engine) = kind.named("e").build();
        let (hold, began) = (engine.hold_at(0), Instant::now());
        let tree = started(service);
        engine.submit_all(0..2);
        hold.reached();
        let oldest = eventually(|| engine.status().totals.oldest.filter(|&age| age >= SLOW));
        let running = engine.status().running;
        assert!(oldest.max(running[0].elapsed) <= began.elapsed());
        assert_eq!(Vec::from_iter(running.iter().map(|c| steady(&c.what))), [kind.first_call()]);
        hold.release();
        tree.stop().unwrap();
        assert_eq!((engine.status().totals.oldest, engine.status().running), (None, vec![]));
    }
}

#[test]
fn one_slow_call_among_thousands_of_quick_ones_is_the_maximum() {
    for kind in kinds() {
        let ((service, engine), took) = (kind.named("e").build(), Log::<Duration>::new());
        let (own, log, began) = (engine.clone(), took.clone(), Instant::now());
        engine.on(move |item| {
            if item == 3333 {
                let began = Instant::now();
                eventually(|| own.status().running.pop().filter(|call| call.elapsed >= SLOW));
                log.push(began.elapsed());
            }
            Ok(())
        });
        engine.submit_all(0..5000);
        started(service).stop().unwrap();
        let max = engine.status().totals.handling.max;
        assert!((took.entries()[0]..=began.elapsed()).contains(&max), "{max:?}, {took:?}");
    }
}

#[test]
fn a_rare_slow_event_type_has_a_time_though_nobody_asks_while_it_runs() {
    struct Rare;
    logged();
    let dispatcher = AsyncDispatcher::builder("warns-rare").warn_after(SLOW).build();
    let events = dispatcher.handle();
    events.on(|_: &u32, _| Ok(()));
    events.on(|_: &Rare, _| {
        warning("warns-rare", "`Rare` registered at tests/stop/slow_calls");
        Ok(())
    });
    events.post_all(0..3333u32).unwrap();
    events.post(Rare).unwrap();
    events.post_all(0..3333u32).unwrap();
    started(dispatcher).stop().unwrap();
    let handling = events.status().event_types[std::any::type_name::<Rare>()].handling;
    assert!(handling.samples == 1 && handling.max >= SLOW, "{handling:?}");
}

#[test]
fn ten_slow_calls_among_ten_quick_ones_have_the_slowest_as_their_maximum() {
    for (kind, parity) in [0, 1].into_iter().flat_map(|n| kinds().map(move |k| (k, n))) {
        let ((service, engine), took) = (kind.named("e").build(), Log::<Duration>::new());
        let (own, log, began) = (engine.clone(), took.clone(), Instant::now());
        engine.on(move |item| {
            if item % 2 == parity {
                let began = Instant::now();
                eventually(|| own.status().running.pop().filter(|call| call.elapsed >= SLOW));
                log.push(began.elapsed());
            }
            Ok(())
        });
        engine.submit_all(0..20);
        started(service).stop().unwrap();
        let (max, mut took) = (engine.status().totals.handling.max, took.entries());
        took.sort();
        let others: Duration = took[..9].iter().sum();
        assert!((took[9]..=began.elapsed() - others).contains(&max), "{max:?}, {took:?}");
    }
}
