//! The dispatcher.

#[cfg(feature = "actors")]
mod actors;
mod bare;
mod control;
pub mod headline;
mod latency;
mod load;
mod memory;
mod routing;
mod throughput;
mod workloads;

use anyhow::Result;
use creel::{AsyncDispatcher, DispatcherHandle, ServiceHandle};

use crate::harness::{Row, hadoop::Hadoop, started};
use load::Load;
use workloads::Workload;

const BARE: &str = "bare loop";
/// The size of the bounded peers, which is creel's default.
const CAPACITY: usize = 65_536;

pub fn rows(hadoop: &Hadoop) -> Vec<Row> {
    let areas = [throughput::rows, latency::rows, memory::rows, routing::rows, control::rows];
    headline::rows(hadoop).into_iter().chain(areas.into_iter().flat_map(|rows| rows())).collect()
}

/// A running dispatcher on default settings, with the handlers that `register` gives it.
pub fn dispatcher<R>(
    register: impl FnOnce(&DispatcherHandle) -> R,
) -> Result<(ServiceHandle, DispatcherHandle)> {
    let dispatcher = AsyncDispatcher::new("events");
    let events = dispatcher.handle();
    register(&events);
    Ok((started(dispatcher)?, events))
}
