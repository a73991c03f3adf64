//! Settings that make no sense.

use creel::{
    DelayBuilder, DelayEngine, ExecuteBuilder, ExecuteEngine, InvalidSetting, LivelinessMonitor,
    RetryPolicy, Service, ServiceHandle,
};

use crate::common::started;
use crate::support::{HOUR, NOW, counts};

#[track_caller]
fn refused_setting(service: impl Service) -> &'static str {
    let error = ServiceHandle::new(service).init().unwrap_err();
    error.failure().unwrap().find::<InvalidSetting>().unwrap().setting
}

fn execute() -> ExecuteBuilder<u8, ()> {
    ExecuteEngine::builder("execute").processor(|_, ()| Ok(()))
}

fn delay() -> DelayBuilder<u8, ()> {
    DelayEngine::builder("delay").processor(|_, ()| Ok(()))
}

#[test]
fn no_workers_or_too_many_fail_init() {
    for workers in [0, 4097, usize::MAX] {
        assert_eq!(refused_setting(execute().workers(workers).build()), "workers");
        assert_eq!(refused_setting(delay().workers(workers).build()), "workers");
    }
}

#[test]
fn no_capacity_fails_init() {
    assert_eq!(refused_setting(execute().capacity(0).build()), "capacity");
    assert_eq!(refused_setting(delay().capacity(0).build()), "capacity");
    let monitor = LivelinessMonitor::builder("monitor", HOUR).on_expire(|_: &u8| Ok(()));
    assert_eq!(refused_setting(monitor.capacity(0).build()), "capacity");
}

#[test]
fn a_zero_interval_fails_init() {
    let monitor = LivelinessMonitor::builder("monitor", NOW).on_expire(|_: &u8| Ok(()));
    assert_eq!(refused_setting(monitor.build()), "interval");
}

#[test]
fn a_missing_callback_fails_init() {
    assert_eq!(refused_setting(ExecuteEngine::<u8, ()>::builder("execute").build()), "processor");
    assert_eq!(refused_setting(LivelinessMonitor::<u8>::builder("m", HOUR).build()), "on_expire");
    let limited = delay().retry(RetryPolicy::default().max_retries(3));
    assert_eq!(refused_setting(limited.build()), "on_give_up");
}

#[test]
fn the_largest_limits_are_safe() {
    let execute = execute().capacity(usize::MAX).headroom(usize::MAX);
    let delay = delay().capacity(usize::MAX).headroom(usize::MAX);
    let (now, later) = (execute.handle(), delay.handle());
    now.submit(0, ()).unwrap();
    later.add(0, (), NOW).unwrap();
    started(execute.build()).stop().unwrap();
    started(delay.build()).stop().unwrap();
    assert_eq!([now.status(), later.status()].map(counts), [[1, 0, 0, 0, 0]; 2]);
}
