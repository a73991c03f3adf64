//! Runs the promotion command, which may be slow, off the dispatcher's thread.

use std::io::{IsTerminal, stdin};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use creel::{DispatcherHandle, ExecuteEngine, Service, ServiceContext};

use crate::shards::{Promote, Promoted, PromotionFailed, ShardId, ToShard};

#[derive(Clone)]
pub struct Promoter {
    pub command: Vec<String>,
    pub events: DispatcherHandle,
}

impl Service for Promoter {
    fn name(&self) -> &str {
        "promoter"
    }

    fn init(&mut self, cx: &ServiceContext) -> Result<()> {
        let promoter = self.clone();
        let engine = ExecuteEngine::builder("commands")
            .workers(1)
            .key_name(|shard| format!("shard {shard}"))
            .processor(move |&shard, ()| promoter.work(shard))
            .build();
        let commands = engine.handle();
        cx.add_child(engine)?;
        // The handler is this service's. While the service is rebuilt, its events wait for the next one.
        self.events.on(move |&Promote(shard): &Promote, _| Ok(commands.submit(shard, ())?));
        Ok(())
    }

    fn start(&mut self, _: &ServiceContext) -> Result<()> {
        log::info!("the promoter has started");
        Ok(())
    }

    fn stop(&mut self, _: &ServiceContext) -> Result<()> {
        log::info!("the promoter is stopping");
        Ok(())
    }
}

impl Promoter {
    /// An error here fails the service, and the supervisor builds a new one after a backoff.
    fn work(&self, shard: ShardId) -> Result<()> {
        if let Err(error) = self.promote(shard) {
            self.events.post(ToShard::new(shard, PromotionFailed))?;
            return Err(error.context(format!("cannot promote shard {shard}")));
        }
        Ok(self.events.post(ToShard::new(shard, Promoted))?)
    }

    fn promote(&self, shard: ShardId) -> Result<()> {
        let (program, arguments) = self.command.split_first().context("the command is empty")?;
        let mut command = Command::new(program);
        command.args(arguments).arg(shard.to_string());
        // Ctrl-C goes to the daemon's whole process group, and must not cut a promotion short.
        #[cfg(unix)]
        std::os::unix::process::CommandExt::process_group(&mut command, 0);
        // Outside that group, a read from the terminal would suspend the command. Other input is
        // passed on, because opening the null device fails when descriptors have run out.
        if stdin().is_terminal() {
            command.stdin(Stdio::null());
        }
        let status = command.status().with_context(|| format!("cannot run `{program}`"))?;
        ensure!(status.success(), "`{program}` ended with {status}");
        Ok(())
    }
}

#[cfg(all(test, unix))]
mod tests {
    use std::time::Duration;

    use creel::testkit::Simulation;
    use creel::{AsyncDispatcher, CompositeService};

    use super::*;
    use crate::shards::{self, Heartbeat};

    #[test]
    fn the_simulation_the_status_and_the_stop_see_promotions() -> Result<()> {
        let dispatcher = AsyncDispatcher::new("events");
        let (events, silence) = (dispatcher.handle(), Duration::from_secs(3));
        shards::register(&events, silence)?;
        let promoter = Promoter { command: vec!["true".to_owned()], events: events.clone() };
        let sim = Simulation::new(CompositeService::new("app").with(promoter).with(dispatcher))
            .started()?;
        let promotions =
            || sim.find("app/promoter/commands")?.status().engine.map(|own| own.totals.finished);

        events.post(ToShard::new(7, Heartbeat))?;
        sim.advance(silence);
        assert_eq!(promotions(), Some(1));

        events.post(Promote(8))?;
        sim.stop()?;
        assert_eq!(promotions(), Some(2));
        Ok(())
    }
}
