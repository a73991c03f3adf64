//! Posts and round trips from tokio's tasks.

use std::time::Instant;

use anyhow::Result;
use creel::{DispatcherHandle, Request};
use tokio::sync::{mpsc, oneshot};
use tokio::{runtime::Builder, task::JoinSet};

use crate::dispatch::{CAPACITY, dispatcher};
use crate::harness::{
    Figures, Row,
    Target::{AtLeast, AtMost},
    Unit, rate,
};

const POSTS: u64 = 1_000_000;
const ROUND_TRIPS: u64 = 20_000;

/// A counter on a thread or a task of its own.
trait Counter: Clone + Send + Sync + 'static {
    fn add(&self, amount: u64) -> impl Future<Output = Result<()>> + Send;
    fn sum(&self) -> impl Future<Output = Result<u64>> + Send;
}

#[derive(Clone, Copy)]
enum Work {
    Posts { tasks: u64 },
    RoundTrips { tasks: u64 },
}

pub fn rows() -> Vec<Row> {
    let posts = |name, tasks| {
        contenders(Row::rate(name).target("tokio", AtLeast(2.0)), Work::Posts { tasks })
    };
    let round_trips = |name, tasks| {
        let row = Row::new(name).figure("each", Unit::Seconds).target("tokio", AtMost(1.0));
        contenders(row, Work::RoundTrips { tasks })
    };
    vec![
        posts("async: posts from 1 task", 1),
        posts("async: posts from 100 tasks", 100),
        round_trips("async: round trips from 1 task", 1),
        round_trips("async: round trips from 100 tasks", 100),
    ]
}

fn contenders(row: Row, work: Work) -> Row {
    let row = row
        .creel(move || with_creel(work))
        .peer_in("tokio", "mpsc and oneshot, to a task", move || run(work, || Ok(channel(false))))
        .peer("mpsc and oneshot, to a thread", move || run(work, || Ok(channel(true))));
    #[cfg(feature = "actors")]
    let row = row.peer_in("tokio", "kameo", move || run(work, || Ok(actor::spawn())));
    row
}

/// `make` runs inside a runtime with a thread for each core.
fn run<C: Counter>(work: Work, make: impl FnOnce() -> Result<C>) -> Figures {
    Builder::new_multi_thread().build()?.block_on(async {
        let (counter, mut running, start) = (make()?, JoinSet::new(), Instant::now());
        let (Work::Posts { tasks } | Work::RoundTrips { tasks }) = work;
        for _ in 0..tasks {
            running.spawn(one_task(counter.clone(), work));
        }
        running.join_all().await.into_iter().collect::<Result<()>>()?;
        let (sum, took) = (counter.sum().await?, start.elapsed());
        match work {
            Work::Posts { .. } => {
                anyhow::ensure!(sum == POSTS, "wrong sum: {sum}");
                rate(POSTS, took)
            }
            Work::RoundTrips { .. } => Ok(vec![took.as_secs_f64() / ROUND_TRIPS as f64]),
        }
    })
}

async fn one_task(counter: impl Counter, work: Work) -> Result<()> {
    match work {
        Work::Posts { tasks } => {
            for _ in 0..POSTS / tasks {
                counter.add(1).await?;
            }
        }
        Work::RoundTrips { tasks } => {
            for _ in 0..ROUND_TRIPS / tasks {
                anyhow::ensure!(counter.sum().await? == 0, "wrong sum");
            }
        }
    }
    Ok(())
}

fn with_creel(work: Work) -> Figures {
    let (tree, events) = dispatcher(|events| {
        let sum = events.local(0);
        events.on_with(sum, |sum, amount: &u64, _| Ok(*sum += amount));
        events.on_with(sum, |sum, request: &Request<(), u64>, _| Ok(_ = request.reply(*sum)));
    })?;
    let figures = run(work, || Ok(events));
    tree.stop()?;
    figures
}

impl Counter for DispatcherHandle {
    async fn add(&self, amount: u64) -> Result<()> {
        Ok(self.post_async(amount).await?)
    }

    async fn sum(&self) -> Result<u64> {
        Ok(self.request_async(()).await?)
    }
}

enum Message {
    Add(u64),
    Sum(oneshot::Sender<u64>),
}

fn channel(has_thread: bool) -> mpsc::Sender<Message> {
    let ((sender, mut receiver), mut batch, mut sum) = (mpsc::channel(CAPACITY), Vec::new(), 0);
    let mut handle = move |batch: &mut Vec<Message>| {
        batch.drain(..).for_each(|message| match message {
            Message::Add(amount) => sum += amount,
            Message::Sum(reply) => _ = reply.send(sum),
        });
    };
    if has_thread {
        std::thread::spawn(move || {
            while receiver.blocking_recv_many(&mut batch, 1024) > 0 {
                handle(&mut batch);
            }
        });
    } else {
        tokio::spawn(async move {
            while receiver.recv_many(&mut batch, 1024).await > 0 {
                handle(&mut batch);
            }
        });
    }
    sender
}

impl Counter for mpsc::Sender<Message> {
    async fn add(&self, amount: u64) -> Result<()> {
        Ok(self.send(Message::Add(amount)).await?)
    }

    async fn sum(&self) -> Result<u64> {
        let (reply, answer) = oneshot::channel();
        self.send(Message::Sum(reply)).await?;
        Ok(answer.await?)
    }
}

#[cfg(feature = "actors")]
mod actor {
    use anyhow::{Result, anyhow};
    use kameo::actor::{ActorRef, Spawn};
    use kameo::message::{Context, Message};

    pub struct Sum(u64);

    impl kameo::Actor for Sum {
        type Args = Self;
        type Error = kameo::error::Infallible;

        async fn on_start(sum: Self, _: ActorRef<Self>) -> Result<Self, Self::Error> {
            Ok(sum)
        }
    }

    impl Message<u64> for Sum {
        type Reply = u64;

        async fn handle(&mut self, amount: u64, _: &mut Context<Self, u64>) -> u64 {
            self.0 += amount;
            self.0
        }
    }

    pub fn spawn() -> ActorRef<Sum> {
        Sum::spawn_with_mailbox(Sum(0), kameo::mailbox::bounded(super::CAPACITY))
    }

    impl super::Counter for ActorRef<Sum> {
        async fn add(&self, amount: u64) -> Result<()> {
            self.tell(amount).await.map_err(|error| anyhow!("{error}"))
        }

        async fn sum(&self) -> Result<u64> {
            self.ask(0).await.map_err(|error| anyhow!("{error}"))
        }
    }
}
