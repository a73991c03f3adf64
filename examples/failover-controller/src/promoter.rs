//! Runs the promotion command, which may be slow, off the dispatcher's thread.

use std::io::{IsTerminal, stdin};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use creel::{DispatcherHandle, Service, ServiceContext, StopToken};
use crossbeam_channel::{Receiver, select_biased};

use crate::shards::{Promoted, PromotionFailed, ShardId, ToShard};

#[derive(Clone)]
pub struct Promoter {
    pub command: Vec<String>,
    pub queue: Receiver<ShardId>,
    pub events: DispatcherHandle,
}

impl Service for Promoter {
    fn name(&self) -> &str {
        "promoter"
    }

    fn start(&mut self, cx: &ServiceContext) -> Result<()> {
        let promoter = self.clone();
        // A late token: the thread goes on while the dispatcher finishes its events.
        cx.spawn_late("promoter", move |stop| promoter.work(&stop))?;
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
    fn work(&self, stop: &StopToken) -> Result<()> {
        loop {
            // The queue comes first, so a stop finishes the promotions that were asked for.
            let shard = select_biased! {
                recv(self.queue) -> shard => shard?,
                recv(stop.receiver()) -> _ => return Ok(()),
            };
            if let Err(error) = self.promote(shard) {
                self.events.post(ToShard::new(shard, PromotionFailed))?;
                return Err(error.context(format!("cannot promote shard {shard}")));
            }
            self.events.post(ToShard::new(shard, Promoted))?;
        }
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
