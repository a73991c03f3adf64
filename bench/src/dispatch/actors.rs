//! The same workloads on one actor of actix, and of ractor.

use std::{thread, time::Instant};

use actix::AsyncContext;
use crossbeam_channel::{Receiver, Sender, bounded};
use ractor::{ActorProcessingErr, ActorRef};

use super::{Load, Workload};
use crate::harness::{Figures, PATIENCE, Tally, Totals};

/// An actor's state: it handles a known number of events, and tells the time of the last.
struct Counter<W> {
    work: W,
    tally: Tally,
    left: u64,
    done: Sender<Instant>,
}

impl<W: Workload> Counter<W> {
    fn new(load: &Load<W>, totals: &Totals) -> (Self, Receiver<Instant>) {
        let (done, end) = bounded(1);
        (Self { work: load.work, tally: totals.tally(), left: load.events(), done }, end)
    }

    /// Says whether this was the last event.
    fn take(&mut self, event: W::Event, follow_up: impl FnMut(W::Event)) -> bool {
        self.work.handle(&event, &mut self.tally, follow_up);
        self.left -= 1;
        self.left == 0 && self.done.send(Instant::now()).is_ok()
    }
}

struct Mail<E>(E);

impl<E> actix::Message for Mail<E> {
    type Result = ();
}

impl<W: Workload> actix::Actor for Counter<W> {
    type Context = actix::Context<Self>;
}

impl<W: Workload> actix::Handler<Mail<W::Event>> for Counter<W> {
    type Result = ();

    fn handle(&mut self, Mail(event): Mail<W::Event>, cx: &mut Self::Context) {
        let mut own = None;
        if self.take(event, |next| own.get_or_insert_with(|| cx.address()).do_send(Mail(next))) {
            actix::System::current().stop();
        }
    }
}

pub fn actix<W: Workload>(load: &Load<W>) -> Figures {
    let (work, totals) = (load.work, Totals::default());
    let (counter, end) = Counter::new(load, &totals);
    let (tell, address) = bounded(1);
    let system = thread::spawn(move || {
        let system = actix::System::new();
        tell.send(system.block_on(async { actix::Actor::start(counter) })).unwrap();
        system.run()
    });
    let address = address.recv()?;
    let start = load.post(|| {
        let address = address.clone();
        move |index| address.do_send(Mail(work.event(index)))
    });
    let time = end.recv_timeout(PATIENCE)? - start;
    system.join().expect("actix panicked")?;
    load.finish(time, &totals)
}

struct Ractor<W>(W);

impl<W: Workload> ractor::Actor for Ractor<W> {
    type Msg = W::Event;
    type State = Counter<W>;
    type Arguments = Counter<W>;

    async fn pre_start(
        &self,
        _: ActorRef<W::Event>,
        counter: Counter<W>,
    ) -> Result<Counter<W>, ActorProcessingErr> {
        Ok(counter)
    }

    async fn handle(
        &self,
        own: ActorRef<W::Event>,
        event: W::Event,
        counter: &mut Counter<W>,
    ) -> Result<(), ActorProcessingErr> {
        if counter.take(event, |next| own.cast(next).unwrap()) {
            own.stop(None);
        }
        Ok(())
    }
}

pub fn ractor<W: Workload>(load: &Load<W>) -> Figures {
    let (work, totals) = (load.work, Totals::default());
    let (counter, end) = Counter::new(load, &totals);
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_time().build()?;
    let (actor, task) = runtime.block_on(ractor::Actor::spawn(None, Ractor(work), counter))?;
    let start = load.post(|| |index| actor.cast(work.event(index)).unwrap());
    let time = end.recv_timeout(PATIENCE)? - start;
    runtime.block_on(task)?;
    drop(runtime);
    load.finish(time, &totals)
}
