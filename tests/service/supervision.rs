use std::sync::Arc;
use std::time::Duration;

use creel::Phase::{Init, Run, Start, Stop};
use creel::ServiceState::Started;
use creel::testkit::Simulation;
use creel::{BudgetSpent, InvalidSetting, ServiceContext, Supervisor};

use creel_service::TreeRuntime;

use crate::common::{Hold, Log, ManualTree, PATIENCE, background, started};
use crate::probe::{Boom, Probe, failure, places};

const SECOND: Duration = Duration::from_secs(1);

/// The children that a supervisor has built.
#[derive(Clone)]
struct Brood {
    log: Log,
    contexts: Log<ServiceContext>,
    /// When each was inited, in whole seconds.
    births: Log<u64>,
}

impl Brood {
    fn new() -> Self {
        Self { log: Log::new(), contexts: Log::new(), births: Log::new() }
    }

    /// The supervisor `s` of `a`, with a backoff from 1 s to 4 s. `script` gets each child's number.
    fn supervisor(&self, script: impl Fn(usize, Probe) -> Probe + Send + 'static) -> Supervisor {
        let brood = self.clone();
        let factory = move || {
            let births = brood.births.clone();
            let child = brood.log.probe("a").lending(&brood.contexts).on(Init, move |cx| {
                births.push(cx.now().as_secs());
                Ok(())
            });
            script(brood.births.entries().len(), child)
        };
        Supervisor::new("s", factory).backoff(SECOND, 4 * SECOND)
    }

    fn simulate(&self, supervisor: Supervisor) -> Simulation {
        let root = self.log.probe("r").with(supervisor).with(self.log.probe("sibling"));
        Simulation::new(root).started().unwrap()
    }

    fn newest(&self) -> ServiceContext {
        self.contexts.entries().pop().unwrap()
    }
}

#[test]
fn a_failed_child_is_stopped_in_order_and_rebuilt_after_the_backoff() {
    let brood = Brood::new();
    let sim = brood.simulate(brood.supervisor(|_, child| child));
    brood.log.take();
    brood.newest().fail(Boom);
    sim.advance(SECOND - Duration::from_nanos(1));
    assert_eq!(brood.log.take(), ["drain a", "stop a"]);
    sim.advance(Duration::from_nanos(1));
    assert_eq!(brood.log.take(), ["init a", "start a"]);
    assert_eq!(sim.find("r/s/a").unwrap().state(), Started);
    sim.stop().unwrap();
    assert_eq!(brood.log.of(Stop), ["sibling", "a", "r"]);
}

#[test]
fn the_backoff_doubles_up_to_its_cap_and_a_spent_budget_fails_the_tree() {
    for phase in [Init, Start] {
        let brood = Brood::new();
        let script = move |n, child: Probe| if n > 0 { child.failing(phase) } else { child };
        let sim = brood.simulate(brood.supervisor(script).budget(5, 60 * SECOND));
        brood.newest().fail(Boom);
        let failure = failure(sim.wait());
        assert_eq!(brood.births.entries(), [0, 1, 3, 7, 11, 15]);
        assert_eq!(
            failure.to_string(),
            format!(
                "`r/s` failed in its work: gave up after 5 restarts within 60s: \
                 `r/s/a` failed in {phase}: boom"
            )
        );
        assert!(failure.find::<BudgetSpent>().unwrap().last.cause().is::<Boom>());
        assert!(failure.find::<Boom>().is_some());
        assert_eq!(brood.log.of(Stop), ["a", "a", "a", "a", "a", "a", "sibling", "r"]);
    }
}

#[test]
fn failures_that_have_left_the_window_cost_neither_budget_nor_backoff() {
    let brood = Brood::new();
    let sim = brood.simulate(brood.supervisor(|_, child| child).budget(1, 10 * SECOND));
    for pause in [10, 10, 10, 9] {
        brood.newest().fail(Boom);
        sim.advance(pause * SECOND);
    }
    assert_eq!((brood.births.entries(), sim.state()), (vec![0, 1, 11, 21, 31], Started));
    brood.newest().fail(Boom);
    assert_eq!(failure(sim.wait()).find::<BudgetSpent>().unwrap().restarts, 1);
}

#[test]
fn many_failures_of_one_child_cost_one_restart() {
    let brood = Brood::new();
    let supervisor = brood.supervisor(|n, child| if n == 0 { child.failing(Stop) } else { child });
    let sim = brood.simulate(supervisor.budget(1, 60 * SECOND));
    let first = brood.newest();
    first.fail(Boom);
    first.fail(Boom);
    sim.advance(10 * SECOND);
    first.fail(Boom);
    sim.advance(10 * SECOND);
    assert_eq!(brood.births.entries(), [0, 1]);
    sim.stop().unwrap();
}

#[test]
fn a_first_child_that_cannot_come_up_is_not_rebuilt() {
    for phase in [Init, Start] {
        let brood = Brood::new();
        let supervisor = brood.supervisor(move |_, child| child.failing(phase));
        assert_eq!(places(&failure(Simulation::new(supervisor).started())), [("s/a", phase)]);
        assert_eq!(brood.births.entries(), [0]);
    }
}

#[test]
fn a_first_child_that_has_been_up_is_rebuilt_if_a_later_start_below_it_fails() {
    let brood = Brood::new();
    let sim = brood.simulate(brood.supervisor(|_, child| child));
    let (cx, late) = (brood.newest(), brood.log.probe("late").failing(Start));
    let own = cx.clone();
    let adder = brood.log.probe("adder").on(Init, move |_| Ok(own.add_child(late).map(drop)?));
    cx.add_child(adder).unwrap();
    sim.advance(SECOND);
    assert_eq!(brood.births.entries(), [0, 1]);
    sim.stop().unwrap();
}

#[test]
fn a_stop_during_the_backoff_neither_waits_nor_rebuilds() {
    let brood = Brood::new();
    let sim = brood.simulate(brood.supervisor(|_, c| c).backoff(Duration::MAX, Duration::MAX));
    brood.newest().fail(Boom);
    sim.run_until_idle();
    sim.stop().unwrap();
    assert_eq!((sim.now(), brood.births.entries()), (Duration::ZERO, vec![0]));
}

#[test]
fn a_supervisor_that_is_removed_during_the_backoff_does_not_rebuild() {
    let brood = Brood::new();
    let sim = brood.simulate(brood.supervisor(|_, child| child));
    brood.newest().fail(Boom);
    sim.run_until_idle();
    sim.find("r/s").unwrap().remove().unwrap();
    sim.advance(60 * SECOND);
    assert_eq!((sim.state(), brood.births.entries()), (Started, vec![0]));
}

#[test]
fn a_failure_during_the_trees_stop_goes_up() {
    let brood = Brood::new();
    let sim = brood.simulate(brood.supervisor(|_, child| child.failing(Stop)));
    assert_eq!(places(&failure(sim.stop())), [("r/s/a", Stop)]);
}

#[test]
fn a_spent_budget_is_a_failure_that_an_outer_supervisor_deals_with() {
    let brood = Brood::new();
    let inner = brood.clone();
    let factory = move || inner.supervisor(|_, child| child).budget(0, SECOND);
    let sim = brood.simulate(Supervisor::new("outer", factory).backoff(7 * SECOND, 7 * SECOND));
    brood.newest().fail(Boom);
    sim.advance(60 * SECOND);
    assert_eq!(brood.births.entries(), [0, 7]);
    sim.stop().unwrap();
}

#[test]
fn a_child_that_the_factory_did_not_make_is_not_supervised() {
    let (brood, contexts) = (Brood::new(), Log::new());
    let sim = brood.simulate(brood.supervisor(|_, child| child));
    sim.find("r/s").unwrap().add_child(brood.log.probe("guest").lending(&contexts)).unwrap();
    contexts.entries()[0].fail(Boom);
    assert_eq!(places(&failure(sim.wait())), [("r/s/guest", Run)]);
}

#[test]
fn a_panic_in_the_factory_fails_the_supervisor() {
    let brood = Brood::new();
    let sim = brood.simulate(brood.supervisor(|n, c| if n == 0 { c } else { panic!("boom") }));
    brood.newest().fail(Boom);
    assert_eq!(failure(sim.wait()).to_string(), "`r/s` failed in start: panicked: boom");
}

#[test]
fn a_window_of_zero_fails_init() {
    let supervisor = Brood::new().supervisor(|_, child| child).budget(1, Duration::ZERO);
    let failure = failure(Simulation::new(supervisor).init());
    assert_eq!(failure.find::<InvalidSetting>().unwrap().setting, "budget");
}

#[test]
fn on_real_threads_a_child_whose_thread_keeps_crashing_spends_the_budget() {
    for _ in 0..30 {
        let brood = Brood::new();
        let supervisor = brood.supervisor(|_, child| {
            child.on(Start, |cx| Ok(cx.spawn("crasher", |_| Err(Boom.into()))?))
        });
        let millisecond = Duration::from_millis(1);
        let tree = started(supervisor.backoff(millisecond, millisecond).budget(3, Duration::MAX));
        assert!(failure(tree.wait_timeout(PATIENCE)).cause().is::<BudgetSpent>());
        assert_eq!((brood.log.of(Init).len(), brood.log.of(Stop).len()), (4, 4));
    }
}

#[test]
fn a_failed_child_whose_stop_hangs_is_still_replaced() {
    let (brood, hold) = (Brood::new(), Hold::new());
    let held = hold.clone();
    let supervisor = brood.supervisor(move |n, child| match n {
        0 => child.held(Stop, &held),
        _ => child,
    });
    let tree = ManualTree::started(supervisor.backoff(Duration::ZERO, Duration::ZERO));
    brood.newest().fail(Boom);
    hold.reached();
    tree.advance(20 * SECOND);
    brood.births.wait_until(|births| births.len() == 2);
    hold.release();
    tree.stop().unwrap();
}

#[test]
fn the_factory_can_use_the_tree() {
    let (brood, sizes) = (Brood::new(), Log::<usize>::new());
    let (contexts, seen) = (brood.contexts.clone(), sizes.clone());
    let supervisor = brood.supervisor(move |_, child| {
        contexts.entries().iter().for_each(|cx| seen.push(cx.root().status().children.len()));
        child
    });
    background(move || {
        let sim = brood.simulate(supervisor);
        brood.newest().fail(Boom);
        sim.advance(SECOND);
    })
    .join();
    assert_eq!(sizes.entries(), [2]);
}

#[test]
fn a_context_from_below_a_replaced_child_still_stops_the_tree() {
    let (brood, contexts) = (Brood::new(), Log::new());
    let (log, lent) = (brood.log.clone(), contexts.clone());
    let factory = move || log.probe("a").with(log.probe("b").lending(&lent));
    let sim = brood.simulate(Supervisor::new("s", factory).backoff(SECOND, SECOND));
    let old = contexts.take().remove(0);
    old.fail(Boom);
    sim.advance(SECOND);
    old.request_stop();
    sim.wait_timeout(SECOND).unwrap();
    assert_eq!(old.root().path(), "r");
}

#[test]
fn a_simulation_whose_backoff_ends_during_its_stop_is_freed() {
    let brood = Brood::new();
    let sim = brood.simulate(brood.supervisor(|_, c| c).backoff(Duration::ZERO, Duration::ZERO));
    let runtime = Arc::downgrade(sim.runtime());
    brood.newest().fail(Boom);
    while sim.find("r/s/a").is_some() {
        assert!(sim.step());
    }
    sim.stop().unwrap();
    drop((sim, brood));
    assert_eq!(runtime.strong_count(), 0);
}
