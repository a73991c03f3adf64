use creel::{
    AsyncDispatcher, CompositeService, ExecuteEngine, Service, ServiceContext, ServiceError,
    ServiceHandle, ServiceState,
};

use crate::harness::{Log, Outcome, assert_finished, check, spawn, start};

type Hooks = Log<(char, &'static str)>;

/// Logs its hooks, and has a thread that waits for the stop token.
struct Probe(&'static str, Hooks);

impl Probe {
    fn log(&self, hook: char) -> Outcome {
        self.1.push((hook, self.0));
        Ok(())
    }
}

impl Service for Probe {
    fn name(&self) -> &str {
        self.0
    }

    fn start(&mut self, cx: &ServiceContext) -> Outcome {
        let (name, hooks) = (self.0, self.1.clone());
        cx.spawn("waiter", move |token| {
            token.wait();
            hooks.push(('t', name));
            Ok(())
        })?;
        self.log('+')
    }

    fn drain(&mut self, _: &ServiceContext) -> Outcome {
        self.log('d')
    }

    fn stop(&mut self, _: &ServiceContext) -> Outcome {
        self.log('-')
    }
}

fn probes(hooks: &Hooks, between: impl Service) -> CompositeService {
    let probe = |name| Probe(name, hooks.clone());
    CompositeService::new("root").with(probe("a")).with(between).with(probe("b"))
}

/// Those that started were drained and joined, and then both were stopped, in reverse order.
fn assert_stopped(tree: &ServiceHandle, hooks: &Hooks) {
    assert_eq!(tree.state(), ServiceState::Stopped);
    let (started, mut joined) = (hooks.of('+'), hooks.of('t'));
    assert!(["a", "b"].starts_with(&started), "{started:?} started");
    joined.sort_unstable();
    assert_eq!(joined, started);
    let mut expected = Vec::from_iter(started.iter().map(|&name| ('+', name)));
    expected.extend(started.iter().rev().map(|&name| ('d', name)));
    expected.extend([('-', "b"), ('-', "a")]);
    assert_eq!(Vec::from_iter(hooks.all().into_iter().filter(|hook| hook.0 != 't')), expected);
}

#[test]
fn concurrent_stops_all_wait_for_one_run_of_the_hooks() {
    check(|| {
        let hooks = Log::new();
        let tree = start(probes(&hooks, AsyncDispatcher::new("events")))?;
        let stoppers = [(); 3].map(|()| {
            let (tree, hooks) = (tree.clone(), hooks.clone());
            spawn(move || tree.stop().map(|()| assert_stopped(&tree, &hooks)))
        });
        stoppers.into_iter().try_for_each(|join| join())?;
        assert_eq!(hooks.of('+'), ["a", "b"]);
        Ok(())
    });
}

#[test]
fn a_stop_during_start_is_never_forgotten() {
    check(|| {
        let hooks = Log::new();
        let tree = ServiceHandle::new(probes(&hooks, AsyncDispatcher::new("events")));
        tree.init()?;
        let starters = [(); 2].map(|()| {
            let tree = tree.clone();
            spawn(move || tree.start())
        });
        tree.stop()?;
        assert_stopped(&tree, &hooks);
        for join in starters {
            match join() {
                Ok(()) => assert_eq!(hooks.of('+'), ["a", "b"]),
                Err(ServiceError::Stopping { .. } | ServiceError::IllegalTransition { .. }) => {}
                Err(error) => return Err(error.into()),
            }
        }
        assert_stopped(&tree, &hooks);
        Ok(())
    });
}

#[test]
fn a_stop_from_a_handler_lets_the_start_finish() {
    check(|| {
        let (hooks, dispatcher) = (Log::new(), AsyncDispatcher::new("events"));
        let events = dispatcher.handle();
        events.on(|(): &(), cx| Ok(cx.service().root().stop()?));
        events.post(())?;
        let tree = start(probes(&hooks, dispatcher))?;
        tree.wait()?;
        assert_stopped(&tree, &hooks);
        assert_eq!(hooks.of('+'), ["a", "b"]);
        assert_finished(events.status(), 1);
        Ok(())
    });
}

#[test]
fn work_that_bounces_between_engines_finishes_before_any_stop_hook() {
    for pool_first in [false, true] {
        check(move || {
            let (log, hooks) = (Log::new(), Log::new());
            let dispatcher = AsyncDispatcher::builder("events").capacity(1).build();
            let events = dispatcher.handle();
            let (back, seen, stopped) = (events.clone(), log.clone(), hooks.clone());
            let engine = ExecuteEngine::builder("tasks").workers(2).capacity(1);
            let engine = engine.processor(move |&key: &char, hop: u32| {
                seen.push((key, hop));
                assert!(stopped.of('-').is_empty(), "a stop hook has run");
                if hop < 5 { Ok(back.post((key, hop + 1))?) } else { Ok(()) }
            });
            let (tasks, forth, seen) = (engine.handle(), engine.handle(), log.clone());
            events.on(move |&(key, hop): &(char, u32), _| {
                seen.push((key, hop));
                Ok(forth.submit(key, hop + 1)?)
            });
            let root = CompositeService::new("root");
            let root = match pool_first {
                true => root.with(engine.build()).with(dispatcher),
                false => root.with(dispatcher).with(engine.build()),
            };
            let tree = start(root.with(Probe("last", hooks)))?;
            events.post(('a', 0_u32))?;
            events.post(('b', 0_u32))?;
            tree.stop()?;
            assert_eq!([log.of('a'), log.of('b')], [[0, 1, 2, 3, 4, 5]; 2]);
            assert_finished(events.status(), 6);
            assert_finished(tasks.status(), 6);
            Ok(())
        });
    }
}
