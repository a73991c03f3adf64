use std::sync::mpsc;
use std::time::Duration;

use creel::testkit::Simulation;

use super::{Change, Client, Subscribe, build};

fn subscribe(port: u16) -> Subscribe {
    Subscribe("orders", Client::from(([127, 0, 0, 1], port)))
}

#[test]
fn each_push_goes_only_to_those_who_need_it() {
    let (log, pushes) = mpsc::channel();
    let (tree, events) = build(move |client, push| {
        log.send((client.port(), push.version))?;
        anyhow::ensure!(client.port() != 9, "down");
        Ok(())
    });
    let sim = Simulation::new(tree).started().unwrap();
    let settle = || {
        sim.advance(Duration::from_secs(60));
        let mut sent: Vec<_> = pushes.try_iter().collect();
        sent.sort();
        sent
    };

    events.post(subscribe(1)).unwrap();
    assert_eq!(settle(), [(1, 0)]);
    events.post_all([subscribe(2), subscribe(3)]).unwrap();
    assert_eq!(settle(), [(2, 0), (3, 0)], "two sets unite");

    events.post(subscribe(9)).unwrap();
    events.post_all([Change("orders"), Change("orders")]).unwrap();
    let retried_alone = [(1, 2), (2, 2), (3, 2), (9, 2), (9, 2), (9, 2), (9, 2), (9, 2)];
    assert_eq!(settle(), retried_alone);

    events.post(Change("orders")).unwrap();
    events.post(subscribe(4)).unwrap();
    assert_eq!(settle(), [(1, 3), (2, 3), (3, 3), (4, 3)], "all absorbs a set, and 9 is dropped");
}
