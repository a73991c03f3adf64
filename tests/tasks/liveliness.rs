//! Keys that expire when they fall silent.

use std::time::Duration;

use creel::testkit::Simulation;
use creel::{AsyncDispatcher, LivelinessBuilder, LivelinessMonitor, Reason, ServiceContext};

use crate::common::{Hold, Log, PATIENCE, eventually, started};
use crate::support::{HOUR, Hooks, assert_fails_with, counts, ms, pair, simulated};

fn monitor(interval: Duration) -> (LivelinessBuilder<char>, Log<char>) {
    let expired = Log::new();
    let log = expired.clone();
    let monitor = LivelinessMonitor::builder("monitor", interval).on_expire(move |&key| {
        log.push(key);
        Ok(())
    });
    (monitor, expired)
}

#[test]
fn a_silent_key_expires_once_an_interval_after_its_last_ping() {
    let (monitor, expired) = monitor(ms(100));
    let keys = monitor.handle();
    let sim = simulated(monitor.build());
    "abc".chars().for_each(|key| keys.register(key).unwrap());
    for _ in 0..50 {
        sim.advance(ms(99));
        assert!(keys.ping(&'b'));
    }
    sim.advance(ms(99));
    assert_eq!(expired.take(), ['a', 'c']);
    sim.advance(ms(1));
    assert_eq!(expired.take(), ['b']);
    sim.advance(HOUR);
    assert_eq!((expired.take(), counts(keys.status())), (vec![], [3, 50, 0, 0, 0]));
}

#[test]
fn a_ping_says_whether_the_key_is_known_and_registers_nothing() {
    let (monitor, expired) = monitor(ms(100));
    let keys = monitor.handle();
    let sim = simulated(monitor.build());
    "ab".chars().for_each(|key| keys.register(key).unwrap());
    assert!(keys.unregister(&'a') && !keys.unregister(&'a'));
    assert_eq!(['a', 'b', 'c'].map(|key| keys.ping(&key)), [false, true, false]);
    sim.advance(HOUR);
    assert!(!keys.ping(&'b'));
    assert_eq!(expired.entries(), ['b']);
}

#[test]
fn registering_a_watched_key_is_a_ping() {
    let (monitor, expired) = monitor(ms(100));
    let keys = monitor.handle();
    let sim = simulated(monitor.capacity(1).build());
    for _ in 0..3 {
        keys.try_register('a').unwrap();
        sim.advance(ms(99));
    }
    assert_eq!(expired.entries(), []);
    let refused = keys.try_register('b').unwrap_err();
    assert_eq!((refused.reason(), refused.into_inner()), (Reason::Full, 'b'));
    keys.register_timeout('b', ms(1)).unwrap();
    assert_eq!(expired.entries(), ['a']);
}

#[test]
fn the_callback_finds_its_key_unknown_and_can_register_it_again() {
    let monitor = LivelinessMonitor::builder("monitor", ms(100)).capacity(1);
    let (keys, own) = (monitor.handle(), monitor.handle());
    let monitor = monitor.on_expire(move |&key: &char| {
        assert!(!own.ping(&key));
        Ok(own.register(key)?)
    });
    keys.register('a').unwrap();
    let sim = simulated(monitor.build());
    sim.advance(ms(350));
    sim.stop().unwrap();
    assert_eq!(counts(keys.status()), [3, 0, 1, 0, 0]);
}

#[test]
fn intervals_count_from_start_at_the_earliest() {
    let (monitor, expired) = monitor(ms(100));
    monitor.handle().register('a').unwrap();
    let sim = Simulation::new(monitor.build());
    sim.advance(HOUR);
    let sim = sim.started().unwrap();
    sim.advance(ms(99));
    assert_eq!(expired.entries(), []);
    sim.advance(ms(1));
    assert_eq!(expired.entries(), ['a']);
}

#[test]
fn the_longest_interval_and_a_stop_expire_nothing() {
    let (monitor, expired) = monitor(Duration::MAX);
    let keys = monitor.handle();
    let sim = simulated(monitor.build());
    keys.register('a').unwrap();
    sim.advance(HOUR);
    assert!(keys.ping(&'a'));
    sim.advance(Duration::MAX);
    sim.stop().unwrap();
    assert_eq!((expired.entries(), counts(keys.status())), (vec![], [0, 1, 1, 0, 0]));
    assert!(!keys.ping(&'a'));
    assert_eq!(keys.register('a').unwrap_err().reason(), Reason::Stopped);
}

#[test]
fn nothing_expires_while_other_services_drain() {
    let ((monitor, expired), hold) = (monitor(ms(1)), Hold::new());
    let (keys, in_drain) = (monitor.handle(), hold.clone());
    let slow = Hooks(|_: &ServiceContext| (), move || in_drain.here());
    let tree = started(pair(monitor.build(), slow, false));
    tree.request_stop();
    hold.reached();
    keys.register('a').unwrap();
    eventually(|| keys.status().totals.oldest.filter(|&overdue| overdue > ms(50)));
    hold.release();
    tree.wait_timeout(PATIENCE).unwrap();
    assert_eq!((expired.entries(), counts(keys.status())), (vec![], [0, 0, 1, 0, 0]));
}

#[test]
fn a_handler_that_waits_for_a_full_monitor_does_not_hold_up_the_stop() {
    let ((monitor, _), dispatcher) = (monitor(HOUR), AsyncDispatcher::new("events"));
    let (keys, events) = (monitor.handle(), dispatcher.handle());
    events.on(move |&key: &char, _| Ok(keys.register(key)?));
    let tree = started(pair(monitor.capacity(1).build(), dispatcher, false));
    events.post_all(['a', 'b']).unwrap();
    tree.request_stop();
    tree.wait_timeout(PATIENCE).unwrap();
}

#[test]
fn an_error_of_the_callback_is_not_retried_and_fails_the_service() {
    let monitor = LivelinessMonitor::builder("monitor", ms(100));
    let keys = monitor.handle();
    let sim = simulated(monitor.on_expire(|key: &char| anyhow::bail!("lost {key}")).build());
    keys.register('a').unwrap();
    assert_fails_with(sim.wait(), "lost a");
    assert_eq!(keys.status().totals.failed, 1);
}

#[test]
fn a_key_is_not_listed_while_it_expires_unless_it_registers_again() {
    let seen = Log::<(usize, Vec<char>)>::new();
    let monitor = LivelinessMonitor::builder("monitor", ms(100));
    let (keys, own, log) = (monitor.handle(), monitor.handle(), seen.clone());
    let monitor = monitor.on_expire(move |&key: &char| {
        log.push((own.len(), own.keys()));
        own.register(key)?;
        log.push((own.len(), own.keys()));
        Ok(())
    });
    let sim = simulated(monitor.build());
    keys.register('a').unwrap();
    sim.advance(ms(100));
    assert_eq!(seen.take(), [(0, vec![]), (1, vec!['a'])]);
    keys.register('b').unwrap();
    assert_eq!(keys.len(), 2);
    assert!(keys.unregister(&'a'));
    assert_eq!((keys.keys(), keys.is_empty(), keys.is_stopping()), (vec!['b'], false, false));
    sim.stop().unwrap();
    assert!(keys.is_empty() && keys.is_stopping());
}

#[test]
fn the_callback_registers_above_the_capacity_until_the_headroom_is_used_up() {
    let reasons = Log::<Option<Reason>>::new();
    let monitor = LivelinessMonitor::builder("monitor", ms(100)).capacity(1).headroom(1);
    let (keys, own, log) = (monitor.handle(), monitor.handle(), reasons.clone());
    let monitor = monitor.on_expire(move |_: &char| {
        "bc".chars().for_each(|key| log.push(own.register(key).err().map(|no| no.reason())));
        Ok(())
    });
    let sim = simulated(monitor.build());
    keys.register('a').unwrap();
    sim.advance(ms(100));
    assert_eq!(reasons.take(), [None, Some(Reason::Ceiling)]);
}
