//! The skeleton of a daemon.

#[cfg(feature = "metrics")]
pub mod metrics;

pub use creel_core::{
    Activity, EngineStatus, InvalidSetting, Panic, Reason, Refused, RetryPolicy, Stats, Timing,
    WaitError,
};
pub use creel_dispatcher::{
    AlreadyOwned, AsyncDispatcher, DispatcherBuilder, DispatcherHandle, EventContext, EventHandler,
    EventSender, Late, Local, MultiListenerHandler, NoHandler, Registration, Request, RequestError,
    Router, Timer, To,
};
pub use creel_scheduler::{
    Cancellation, Completion, GroupChange, GroupInfo, GroupLimits, InvalidJobId, Job, JobContext,
    JobControl, JobError, JobHandle, JobId, JobInfo, JobState, JobUpdate, Mode, Scheduler,
    SchedulerBuilder, SchedulerHandle, UnknownMode,
};
pub use creel_service::{
    Blocker, BudgetSpent, CompositeService, Deadlines, Failure, InvalidChild, Overrun, Phase,
    Service, ServiceContext, ServiceError, ServiceHandle, ServiceState, StateChange, Status,
    StopToken, Subscription, Supervisor, Unfinished, launch,
};
pub use creel_state::{
    BuildError, Event, Kinds, Machine, Outcome, State, States, Table, TableBuilder,
    TransitionError, events, states,
};
pub use creel_tasks::{
    DelayBuilder, DelayEngine, DelayHandle, ExecuteBuilder, ExecuteEngine, ExecuteHandle, IntoKey,
    Key, LivelinessBuilder, LivelinessHandle, LivelinessMonitor,
};
#[cfg(feature = "testkit")]
#[doc(inline)]
pub use creel_testkit as testkit;

#[cfg(all(doctest, feature = "testkit"))]
#[doc = include_str!("../docs/testing.md")]
mod testing_page {}

#[cfg(all(doctest, feature = "metrics", feature = "testkit"))]
#[doc = include_str!("../docs/observing.md")]
mod observing_page {}

#[cfg(all(doctest, feature = "testkit"))]
#[doc = include_str!("../docs/tasks.md")]
mod tasks_page {}

#[cfg(all(doctest, feature = "testkit"))]
#[doc = include_str!("../docs/scheduler.md")]
mod scheduler_page {}
