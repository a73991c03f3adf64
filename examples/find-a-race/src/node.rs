//! The machine that runs the tasks, as a second dispatcher. Timers stand in for slow work.

use std::time::Duration;

use creel::DispatcherHandle;

use crate::model::{Committed, OutputReady, Task, ToTask};

pub(crate) const RUN_TIME: Duration = Duration::from_secs(30);

pub(crate) struct Launch(pub(crate) Task);
pub(crate) struct Exited(pub(crate) Task);
pub(crate) struct Flushed(pub(crate) Task);
pub(crate) struct Commit(pub(crate) Task);

pub(crate) fn register(node: &DispatcherHandle, master: &DispatcherHandle) {
    let (ready, committed) = (master.sender(), master.sender());
    node.on(|&Launch(task), cx| {
        cx.post_after(Exited(task), RUN_TIME)?;
        Ok(())
    });
    node.on(|&Exited(task), cx| Ok(cx.post(Flushed(task))?));
    node.on(move |&Flushed(task), _| Ok(ready.post(ToTask::new(task, OutputReady))?));
    node.on(move |&Commit(task), _| Ok(committed.post(ToTask::new(task, Committed))?));
}
