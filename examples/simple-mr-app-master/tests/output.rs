//! What the master prints.

use std::process::Command;
use std::sync::Mutex;

use creel::ServiceHandle;
use simple_mr_app_master::{TaskEvent, master};

const TWELVE_LINES: &str = "\
Receive JOB_INIT event, scheduling tasks
Receive JOB_KILL event, killing all the tasks
Receive T_SCHEDULE of taskjob_2020_task_0
Receive T_SCHEDULE of taskjob_2020_task_1
Receive T_SCHEDULE of taskjob_2020_task_2
Receive T_SCHEDULE of taskjob_2020_task_3
Receive T_SCHEDULE of taskjob_2020_task_4
Receive T_KILL event of taskjob_2020_task_0
Receive T_KILL event of taskjob_2020_task_1
Receive T_KILL event of taskjob_2020_task_2
Receive T_KILL event of taskjob_2020_task_3
Receive T_KILL event of taskjob_2020_task_4
";

#[test]
fn every_run_prints_the_same_twelve_lines() {
    for _ in 0..200 {
        let output = Command::new(env!("CARGO_BIN_EXE_simple-mr-app-master")).output().unwrap();
        assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
        assert_eq!(String::from_utf8_lossy(&output.stdout), TWELVE_LINES);
    }
}

#[test]
fn a_lone_schedule_is_handled_though_the_master_stops_at_once() -> anyhow::Result<()> {
    static LINES: Mutex<Vec<String>> = Mutex::new(Vec::new());
    let (master, events) = master("job_2020", 5, |line| LINES.lock().unwrap().push(line.into()));
    let master = ServiceHandle::new(master);
    master.init()?;
    master.start()?;
    events.post(TaskEvent::Schedule("job_2020".into()))?;
    master.stop()?;
    assert_eq!(*LINES.lock().unwrap(), ["Receive T_SCHEDULE of taskjob_2020"]);
    Ok(())
}
