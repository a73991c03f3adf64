//! The master: a dispatcher with two handlers for each kind of store, and a worker for the copy.

use std::sync::mpsc::Sender;

use anyhow::{Context, Result, ensure};
use creel::{AsyncDispatcher, CompositeService, DispatcherHandle, JobContext, JobError, Scheduler};

use crate::store::{Location, Row, STORES, Sink};

/// Plans to read this store.
pub(crate) struct Export(pub(crate) Location);

/// Plans to write this store.
pub(crate) struct Import {
    pub(crate) to: Location,
    pub(crate) overwrite: bool,
}

/// Runs the plan.
pub(crate) struct Start;

/// The copy has ended, with the number of rows.
struct Ended(Result<u64>);

type Exporter = Box<dyn FnOnce(&mut dyn Sink, &JobContext) -> Result<()> + Send>;
type Importer = Box<dyn FnOnce() -> Result<Box<dyn Sink>> + Send>;

/// Handlers only plan. No handler opens a file, so no file can hold up the event thread.
#[derive(Default)]
struct Plan {
    export: Option<Exporter>,
    import: Option<Importer>,
}

/// Builds the master of one copy. When that ends, the master sends its outcome and stops.
pub(crate) fn build(report: Sender<Result<u64>>) -> Result<(CompositeService, DispatcherHandle)> {
    let dispatcher = AsyncDispatcher::new("dispatcher");
    let worker = Scheduler::builder("worker").workers(1).build();
    let (events, jobs) = (dispatcher.handle(), worker.handle());
    let plan = events.local(Plan::default());

    for store in STORES {
        events.on_with(plan, move |plan, Export(from), _| {
            if store.owns(&from.path) {
                let from = from.clone();
                plan.export = Some(Box::new(move |sink, job| (store.export)(&from, sink, job)));
            }
            Ok(())
        });
        events.on_with(plan, move |plan, &Import { ref to, overwrite }, _| {
            if store.owns(&to.path) {
                let to = to.clone();
                plan.import = Some(Box::new(move || {
                    (store.import)(&to, overwrite).with_context(|| format!("cannot write {to}"))
                }));
            }
            Ok(())
        });
    }

    events.on_with(plan, move |plan, Start, cx| {
        let export = plan.export.take().context("`Start` came before `Export`")?;
        let import = plan.import.take().context("`Start` came before `Import`")?;
        let ended = cx.handle().sender();
        jobs.submit("copy", move |job| copy(export, import, job))?
            .on_complete(move |rows| Ok(ended.post(Ended(rows.map_err(JobError::into_cause)))?));
        Ok(())
    });

    events.on_owned(move |Ended(outcome), cx| {
        cx.request_stop();
        report.send(outcome).ok().context("nobody waits for the outcome")
    })?;

    Ok((CompositeService::new("swap-master").with(worker).with(dispatcher), events))
}

fn copy(export: Exporter, import: Importer, job: &JobContext) -> Result<u64> {
    let mut sink = Watched { sink: import()?, job, rows: 0 };
    export(&mut sink, job)?;
    let rows = sink.rows;
    Box::new(sink).commit()?;
    Ok(rows)
}

/// Counts the rows, and gives up when the master is told to stop.
struct Watched<'a> {
    sink: Box<dyn Sink>,
    job: &'a JobContext,
    rows: u64,
}

impl Watched<'_> {
    fn check(&self) -> Result<()> {
        ensure!(!self.job.is_stopping(), "interrupted");
        Ok(())
    }
}

impl Sink for Watched<'_> {
    fn columns(&mut self, names: &[&str]) -> Result<()> {
        self.sink.columns(names)
    }

    fn write(&mut self, row: &Row) -> Result<()> {
        self.check()?;
        self.rows += 1;
        self.sink.write(row)
    }

    fn commit(self: Box<Self>) -> Result<()> {
        self.check()?;
        self.sink.commit()
    }
}
