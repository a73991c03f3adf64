//! Starts a master, inits and kills its job, and stops.

use creel::ServiceHandle;
use simple_mr_app_master::{JobEvent, master};

fn main() -> anyhow::Result<()> {
    let (master, events) = master("job_2020", 5, |line| println!("{line}"));
    let master = ServiceHandle::new(master);
    master.init()?;
    master.start()?;

    // As one batch, so that no task event can get between the two.
    events.post_all([JobEvent::Init, JobEvent::Kill])?;

    master.stop()?; // Both events and all their follow-ups are handled before this returns.
    Ok(())
}
