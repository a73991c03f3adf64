//! Published counters, when their source is replaced or cannot be read.

use std::time::Duration;

use creel::metrics::Publisher;
use creel::testkit::Simulation;
use creel::{AsyncDispatcher, DelayEngine, DispatcherHandle, Scheduler, Supervisor};

use crate::SECOND;
use crate::common::{Hold, Log, background, started};
use crate::metrics::{Endpoint, assert_has};

#[test]
fn a_supervisors_rebuilds_lose_no_count_and_double_none() {
    let lives = Log::<DispatcherHandle>::new();
    let built = lives.clone();
    let supervisor = Supervisor::new("s", move || {
        let dispatcher = AsyncDispatcher::new("events");
        dispatcher.handle().on(|_: &u32, _| Ok(()));
        dispatcher.handle().on(|_: &char, _| anyhow::bail!("poison"));
        built.push(dispatcher.handle());
        dispatcher
    });
    let sim = Simulation::new(supervisor.backoff(SECOND, SECOND)).started().unwrap();
    let events = || lives.entries().pop().unwrap();
    // One endpoint scrapes at every stage, and the other misses whole lives.
    let [mut often, mut seldom] = [(); 2].map(|()| Endpoint::new(Publisher::new()));
    let check = |endpoint: &mut Endpoint, numbers: u32, poisons: u32| {
        let lines = [
            &*format!(r#"creel_engine_finished_total{{engine="s/events"}} {}"#, numbers + poisons),
            &*format!(r#"creel_event_finished_total{{engine="s/events",event="u32"}} {numbers}"#),
        ];
        assert_has(&endpoint.scrape(&sim.status()), &lines);
    };
    let mut numbers = 0;
    for (life, posts) in (0..).zip([5, 2, 9, 9]) {
        events().post_all(0..posts).unwrap();
        numbers += posts;
        sim.run_until_idle();
        check(&mut often, numbers, life);
        if life % 3 == 0 {
            check(&mut seldom, numbers, life);
        }
        events().post('!').unwrap();
        sim.run_until_idle();
        check(&mut often, numbers, life + 1);
        sim.advance(SECOND);
        check(&mut often, numbers, life + 1);
    }
    assert_eq!(lives.entries().len(), 5);
    sim.stop().unwrap();
    check(&mut often, 25, 4);
    check(&mut seldom, 25, 4);
}

#[test]
fn a_group_that_comes_back_between_two_scrapes_adds_to_its_counters() {
    let scheduler = Scheduler::builder("jobs").build();
    let jobs = scheduler.handle();
    let sim = Simulation::new(scheduler).started().unwrap();
    let mut endpoint = Endpoint::new(Publisher::new());
    for total in [1, 2, 3] {
        jobs.submit("g", |_| Ok(())).unwrap();
        sim.run_until_idle();
        let line = format!(r#"creel_group_accepted_total{{engine="jobs",group="g"}} {total}"#);
        assert_has(&endpoint.scrape(&sim.status()), &[&line]);
        let _ = jobs.destroy_group("g");
    }
}

#[test]
fn an_engine_whose_lock_is_stuck_keeps_its_figures() {
    let hold = Hold::new();
    let held = hold.clone();
    let builder = DelayEngine::builder("delay").merge(move |_: &mut (), ()| held.here());
    let engine = builder.processor(|_: &u32, _| Ok(())).build();
    let tasks = engine.handle();
    let tree = started(engine);
    let mut endpoint = Endpoint::new(Publisher::new());
    let mut check = |accepted: u32| {
        let line = format!(r#"creel_engine_accepted_total{{engine="delay"}} {accepted}"#);
        let status = tree.status();
        assert_has(
            &endpoint.scrape(&status),
            &[&line, r#"creel_engine_pending{engine="delay"} 1"#],
        );
        status.engine.unwrap().lacks_counters
    };
    tasks.pause();
    tasks.add(1, (), Duration::ZERO).unwrap();
    assert!(!check(1));
    let merging = background(move || tasks.add(1, (), Duration::ZERO).is_ok());
    hold.reached();
    assert!(check(1));
    hold.release();
    assert!(merging.join());
    assert!(!check(2));
    tree.stop().unwrap();
}
