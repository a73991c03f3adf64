//! Every form, on each kind of executor.

use std::time::Duration;

use anyhow::Result;
use creel::{AsyncDispatcher, CompositeService, Job, JobState, LivelinessMonitor, Request};
use creel::{Scheduler, Service, ServiceContext, ServiceHandle, StopToken};
use tokio::runtime::Builder;

use crate::common::{Log, PATIENCE};
use crate::subject::{KINDS, Subject};
use crate::task::block_on;

struct ShowsToken(Log<StopToken>);

impl Service for ShowsToken {
    fn name(&self) -> &str {
        "token"
    }

    fn start(&mut self, cx: &ServiceContext) -> Result<()> {
        self.0.save(cx.stop_token())
    }
}

async fn use_every_form() -> Result<()> {
    let dispatcher = AsyncDispatcher::builder("events").capacity(2).build();
    let scheduler = Scheduler::builder("jobs").build();
    let monitor = LivelinessMonitor::builder("nodes", Duration::from_secs(3600));
    let monitor = monitor.on_expire(|_: &u32| Ok(())).build();
    let (events, jobs, nodes) = (dispatcher.handle(), scheduler.handle(), monitor.handle());
    let (sum, tokens) = (events.local(0), Log::new());
    events.on_with(sum, |sum, n: &u32, _| {
        *sum += n;
        Ok(())
    });
    events.on_with(sum, |sum, request: &Request<(), u32>, _| {
        request.reply(*sum);
        Ok(())
    });
    let root = CompositeService::new("app").with(dispatcher).with(scheduler).with(monitor);
    let tree = ServiceHandle::new(root.with(ShowsToken(tokens.clone())));
    tree.init_async().await?;
    tree.start_async().await?;

    let sender = events.sender::<u32>();
    for _ in 0..20 {
        events.post_async(1_u32).await?;
        events.post_all_async([1_u32; 3]).await?;
        sender.post_async(1).await?;
    }
    events.flush_async().await?;
    assert_eq!(events.request_async::<_, u32>(()).await?, 100);
    assert_eq!(events.ask_async(move |cx| cx[sum]).await?, 100);
    let job = jobs.submit_job_async(Job::new(|_| Ok(7))).await?;
    assert_eq!(job.wait_final_async().await?, JobState::Succeeded);
    assert_eq!(job.wait_async().await?, 7);
    nodes.register_async(1).await?;
    assert_eq!(nodes.keys(), [1]);
    let token = tokens.take().remove(0);
    let ((), ended, stopped) =
        tokio::join!(token.wait_async(), tree.wait_async(), tree.stop_async());
    ended.and(stopped)?;

    for kind in KINDS {
        let (root, engine) = Subject::new(kind);
        let tree = ServiceHandle::new(root);
        tree.init_async().await?;
        tree.start_async().await?;
        for n in 1..=100 {
            (engine.submit_async)(n).await.unwrap();
        }
        (engine.wait_async)().await?;
        assert_eq!(engine.run.entries(), Vec::from_iter(1..=100));
        tree.stop_async().await?;
    }
    Ok(())
}

fn on_tokio(builder: &mut Builder) -> Result<()> {
    builder.enable_time().build()?.block_on(async {
        for task in [(); 3].map(|()| tokio::spawn(use_every_form())) {
            tokio::time::timeout(PATIENCE, task).await???;
        }
        Ok(())
    })
}

#[test]
fn every_form_runs_on_one_tokio_thread() -> Result<()> {
    on_tokio(&mut Builder::new_current_thread())
}

#[test]
fn every_form_runs_on_several_tokio_threads() -> Result<()> {
    on_tokio(Builder::new_multi_thread().worker_threads(3))
}

#[test]
fn every_form_runs_on_a_minimal_executor() -> Result<()> {
    block_on(use_every_form())
}
