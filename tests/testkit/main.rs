//! The simulation, the recorder and the metrics.

#[path = "../common/mod.rs"]
mod common;

mod assertions;
mod counters;
mod diagrams;
mod engines;
mod metric_lives;
mod metrics;
mod recorder;
mod seeds;
mod simulation;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use creel::testkit::{Recorder, RecorderBuilder, Recording, Simulation};
use creel::{
    AsyncDispatcher, CompositeService, DelayEngine, DispatcherHandle, ExecuteEngine, Scheduler,
};

const SECOND: Duration = Duration::from_secs(1);
const HOUR: Duration = Duration::from_secs(3600);

/// An event whose label is its text.
struct Say(String);

fn say(text: impl ToString) -> Say {
    Say(text.to_string())
}

/// Labels a [`Say`] with its text.
fn saying() -> RecorderBuilder {
    Recorder::builder().label(|Say(text)| text.clone())
}

/// A composite called `app`, with a dispatcher of each name that handles [`Say`].
fn app<const N: usize>(names: [&str; N]) -> (CompositeService, [DispatcherHandle; N]) {
    let dispatchers = names.map(AsyncDispatcher::new);
    let handles = dispatchers.each_ref().map(AsyncDispatcher::handle);
    for handle in &handles {
        handle.on(|_: &Say, _| Ok(()));
    }
    (dispatchers.into_iter().fold(CompositeService::new("app"), CompositeService::with), handles)
}

/// An execute engine, a delay engine and a scheduler, each of which has been given `work` once.
fn engines_with(work: impl Fn() + Clone + Send + Sync + 'static) -> CompositeService {
    let work = move || {
        work();
        Ok(())
    };
    let [task, delayed, job] = [(); 3].map(|()| work.clone());
    let execute = ExecuteEngine::builder("execute").processor(move |(), ()| task()).build();
    let delay = DelayEngine::builder("delay").processor(move |(), ()| delayed()).build();
    let scheduler = Scheduler::builder("jobs").build();
    execute.handle().submit((), ()).unwrap();
    delay.handle().add((), (), Duration::ZERO).unwrap();
    scheduler.handle().submit("a", move |_| job()).unwrap();
    CompositeService::new("app").with(execute).with(delay).with(scheduler)
}

/// A started simulation of one dispatcher, `app/events`, and its recorder.
fn recorded(settings: RecorderBuilder) -> (Simulation, DispatcherHandle, Recorder) {
    let (app, [events]) = app(["events"]);
    let sim = Simulation::new(app);
    let recorder = settings.attach(&sim).unwrap();
    (sim.started().unwrap(), events, recorder)
}

fn recording_of(texts: impl IntoIterator<Item = impl ToString>) -> Recording {
    let (sim, events, recorder) = recorded(saying());
    events.post_all(texts.into_iter().map(say)).unwrap();
    sim.run_until_idle();
    recorder.recording().unwrap()
}

/// The message of the panic that `call` must end in.
#[track_caller]
fn panic_of(call: impl FnOnce()) -> String {
    let payload = catch_unwind(AssertUnwindSafe(call)).expect_err("it did not panic");
    let text = payload.downcast_ref::<String>().map(String::as_str);
    text.or(payload.downcast_ref().copied()).unwrap().to_owned()
}
