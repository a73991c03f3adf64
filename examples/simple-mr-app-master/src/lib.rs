//! The classic SimpleMRAppMaster: a job's events fan out into events for its tasks.

use creel::{AsyncDispatcher, CompositeService, DispatcherHandle};

/// Something that happens to the job.
#[derive(Debug)]
pub enum JobEvent {
    /// JOB_INIT: schedule its tasks.
    Init,
    /// JOB_KILL: kill them.
    Kill,
}

/// Something that happens to the task with this id.
#[derive(Debug)]
pub enum TaskEvent {
    /// T_SCHEDULE
    Schedule(String),
    /// T_KILL
    Kill(String),
}

/// Builds the master of one job, and a handle to post to it. Its handlers report through `print`.
pub fn master(job: &str, tasks: u32, print: fn(&str)) -> (CompositeService, DispatcherHandle) {
    let dispatcher = AsyncDispatcher::new("dispatcher");
    let events = dispatcher.handle();
    let task_ids: Vec<_> = (0..tasks).map(|task| format!("{job}_task_{task}")).collect();

    events.on(move |event: &JobEvent, cx| {
        match event {
            JobEvent::Init => {
                print("Receive JOB_INIT event, scheduling tasks");
                for id in &task_ids {
                    cx.post(TaskEvent::Schedule(id.clone()))?;
                }
            }
            JobEvent::Kill => {
                print("Receive JOB_KILL event, killing all the tasks");
                for id in &task_ids {
                    cx.post(TaskEvent::Kill(id.clone()))?;
                }
            }
        }
        Ok(())
    });

    events.on(move |event: &TaskEvent, _| {
        match event {
            TaskEvent::Schedule(id) => print(&format!("Receive T_SCHEDULE of task{id}")),
            TaskEvent::Kill(id) => print(&format!("Receive T_KILL event of task{id}")),
        }
        Ok(())
    });

    (CompositeService::new("master").with(dispatcher), events)
}
