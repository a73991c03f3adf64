//! Table-driven state machines.
//!
//! A [`Table`] says what each kind of event does in each state. It is built and checked once, then shared by any
//! number of [`Machine`]s, each of which is just a state and your data.
//!
//! ```
//! use creel::{Outcome, Table, TransitionError, events, states};
//! use TaskState::*;
//!
//! states! { enum TaskState { New, Running, Done, Killed } }
//!
//! struct Schedule { input: String }
//! struct Finish { ok: bool }
//! struct Kill;
//! events! { enum TaskEvent { Schedule, Finish, Kill } }
//!
//! #[derive(Default)]
//! struct Task { failures: u32 }
//!
//! // The last type is the context: whatever the caller lends to the hooks. Here it is a list of inputs to launch.
//! type TaskTable = Table<TaskState, TaskEvent, Task, Vec<String>>;
//!
//! let table = TaskTable::builder(New)
//!     .on::<Schedule>(New, Running, |_task, schedule, launches| {
//!         launches.push(schedule.input.clone());
//!         Ok(())
//!     })
//!     .choose::<Finish>(Running, [Done, New], |task, finish, _| {
//!         task.failures += u32::from(!finish.ok);
//!         Ok(if finish.ok { Done } else { New })
//!     })
//!     .arc::<Kill>([New, Running], Killed)
//!     .ignore::<TaskEvent>([Done, Killed])
//!     .finals([Done, Killed])
//!     .build()?;
//! assert_eq!(table.undeclared(), [(New, "Finish"), (Running, "Schedule")]);
//!
//! let mut launches = Vec::new();
//! let mut task = table.machine(Task::default());
//!
//! let too_early = task.fire(Finish { ok: true }, &mut launches);
//! assert!(matches!(too_early, Err(TransitionError::MissingArc { state: "New", kind: "Finish" })));
//!
//! task.fire(Schedule { input: "a.txt".into() }, &mut launches)?;
//! task.fire(Finish { ok: true }, &mut launches)?;
//! assert_eq!(task.fire(Kill, &mut launches)?, Outcome::Ignored);
//! assert_eq!(task.state(), Done);
//! assert_eq!(launches, ["a.txt"]);
//! # anyhow::Ok(())
//! ```
//!
//! [`Machine::fire`] gives the order in which hooks run and what a failure leaves behind. [`Table::to_mermaid`] and
//! [`Table::to_dot`] draw a table.

mod builder;
mod check;
mod diagram;
mod error;
mod event;
mod machine;
mod state;
mod step;
mod table;

pub use builder::TableBuilder;
pub use diagram::mermaid_text;
pub use error::{BuildError, TransitionError};
pub use event::{Event, Kinds};
pub use machine::{Machine, Outcome};
pub use state::{State, States};
pub use table::Table;
