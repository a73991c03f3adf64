//! Values that one service hands to later ones.

use crate::support::*;

fn listener(port: &Provided<u16>, value: u16) -> Probe {
    let port = port.clone();
    part("listener").on(Phase::Init, move |cx| {
        port.set(cx, value);
        Ok(())
    })
}

fn announcer(port: &Provided<u16>, seen: &Log<u16>) -> Probe {
    let (port, seen) = (port.clone(), seen.clone());
    part("announcer").on(Phase::Init, move |cx| seen.save(port.get(cx)?))
}

#[test]
fn a_later_service_gets_the_value() {
    let (port, seen) = (Provided::by("listener"), Log::new());
    simulate(app().with(listener(&port, 80)).with(announcer(&port, &seen))).stop().unwrap();
    assert_eq!(seen.entries(), [80]);
}

#[test]
fn asking_too_early_is_an_error_that_names_both_services() {
    let port = Provided::by("listener");
    let sim = Simulation::new(app().with(announcer(&port, &Log::new())).with(listener(&port, 80)));
    let expected =
        "`app/announcer` needs a `u16` from `listener`, which has not set it yet or has stopped";
    assert_eq!(failure(sim.init()).cause().to_string(), expected);
}

#[test]
fn the_value_ends_with_its_provider_and_only_a_successor_sets_it_again() {
    let (port, contexts, asker) = (Provided::by("listener"), Log::new(), Log::new());
    let (own, lent, mut next) = (port.clone(), contexts.clone(), 79);
    let supervisor = Supervisor::new("sup", move || {
        next += 1;
        listener(&own, next).lending(&lent)
    });
    let sim = simulate(app().with(supervisor).with(part("asker").lending(&asker)));
    let (old, asker) = (contexts.first(), asker.first());
    assert_eq!(port.get(&asker).unwrap(), 80);
    old.fail(Boom);
    sim.run_until_idle();
    assert!(matches!(port.get(&asker), Err(ServiceError::NotProvided { .. })));
    sim.advance(SECOND);
    port.set(&old, 1);
    assert_eq!(port.get(&asker).unwrap(), 81);
}
