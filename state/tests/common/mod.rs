//! A task's states and events, and a context that records which hooks ran.
#![allow(dead_code)]

use creel_state::{Table, events, states};

states! { pub(crate) enum TaskState { New, Running, Done, Killed } }

pub(crate) struct Schedule(pub(crate) String);
pub(crate) struct Kill;
pub(crate) struct Finish(pub(crate) u64);
pub(crate) struct Silence;
events! { pub(crate) enum TaskEvent { Schedule, Kill, Finish, Silence } }

pub(crate) type Log = Vec<String>;
pub(crate) type TaskTable = Table<TaskState, TaskEvent, u64, Log>;
pub(crate) type Builder = creel_state::TableBuilder<TaskState, TaskEvent, u64, Log>;

/// The least that reaches every state. `Kill` in `Running` and all of `Silence` are left for tests to declare.
pub(crate) fn skeleton() -> Builder {
    use TaskState::*;
    TaskTable::builder(New)
        .arc::<Schedule>(New, Running)
        .arc::<Kill>(New, Killed)
        .arc::<Finish>(Running, Done)
}

/// An entry or exit hook that logs `line`.
pub(crate) fn note(line: &'static str) -> impl Fn(&mut u64, &mut Log) -> anyhow::Result<()> {
    move |_, log| {
        log.push(line.to_owned());
        Ok(())
    }
}
