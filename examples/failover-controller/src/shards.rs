//! One state machine for each shard. All of this runs on the dispatcher's thread.

use std::time::Duration;

use creel::{DispatcherHandle, EventContext, EventHandler, Router, Table, To, events, states};

pub type ShardId = u16;
pub type ToShard = To<ShardId, ShardEvent>;

states! { enum ShardState { Alive, Promoting, Replaced } }

pub struct Heartbeat;
pub struct Silence;
pub struct Promoted;
pub struct PromotionFailed;
events! { pub enum ShardEvent { Heartbeat, Silence, Promoted, PromotionFailed } }

/// Asks the promoter for a new primary.
pub struct Promote(pub ShardId);

/// Adds the shards' handlers. A shard that is silent for `silence` gets a [`Promote`].
pub fn register(events: &DispatcherHandle, silence: Duration) -> anyhow::Result<()> {
    use ShardState::*;

    let table = Table::<_, ShardEvent, ShardId, EventContext>::builder(Alive)
        // An arc from a state to itself restarts that state's timeout.
        .arc::<Heartbeat>(Alive, Alive)
        .timeout(Alive, silence, || Silence)
        .on::<Silence>(Alive, Promoting, |shard, _, cx| {
            log::warn!("shard {shard} is silent");
            Ok(cx.post(Promote(*shard))?)
        })
        .ignore::<Heartbeat>(Promoting)
        // It is tried again after another silence, unless the old primary comes back.
        .arc::<PromotionFailed>(Promoting, Alive)
        .arc::<Promoted>(Promoting, Replaced)
        .finals([Replaced])
        .build()?;

    // A replaced shard is forgotten, until the first heartbeat of its new primary.
    let router = Router::new(table)
        .create_on::<Heartbeat>(|shard: &ShardId, _, _| {
            log::info!("shard {shard} is alive");
            Ok(*shard)
        })
        .on_finish(|shard, _, _, _| {
            log::info!("shard {shard} has a new primary");
            Ok(())
        });
    events.register(router);
    events.register(Tally(0));
    Ok(())
}

/// A second handler of the same events. Its state needs no lock, and the stop drops it.
struct Tally(u64);

impl EventHandler<ToShard> for Tally {
    fn handle(&mut self, to: &ToShard, _: &mut EventContext) -> anyhow::Result<()> {
        self.0 += u64::from(matches!(to.event, ShardEvent::Heartbeat(_)));
        Ok(())
    }
}

impl Drop for Tally {
    fn drop(&mut self) {
        log::info!("heartbeats handled: {}", self.0);
    }
}
