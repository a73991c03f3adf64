//! The small programs in `examples/`, as processes.

#![cfg(unix)]

#[path = "common/process.rs"]
mod process;

use std::process::Command;

use process::Process;

/// `cargo test --test` builds no examples, so Cargo is asked for this one, and for its path.
fn example(name: &str) -> Command {
    // After `cargo test --workspace --all-features`, these flags find it already built.
    let build = "build --workspace --all-features --message-format=json --example";
    let built = Command::new(env!("CARGO")).args(build.split(' ')).arg(name).output().unwrap();
    assert!(built.status.success(), "{}", String::from_utf8_lossy(&built.stderr));
    let messages = serde_json::Deserializer::from_slice(&built.stdout).into_iter();
    messages
        .map(Result::<serde_json::Value, _>::unwrap)
        .find_map(|message| message["executable"].as_str().map(Command::new))
        .unwrap()
}

#[track_caller]
fn output_of(name: &str) -> Vec<String> {
    let mut program = Process::spawn(example(name));
    assert!(program.finish().success(), "{:#?}", program.output);
    program.output.clone()
}

#[test]
fn the_dispatch_example_schedules_all_three_tasks_before_it_ends() {
    assert_eq!(output_of("dispatch"), ["scheduled task 0", "scheduled task 1", "scheduled task 2"]);
}

#[test]
fn the_delay_example_pushes_to_each_client_once_and_in_order() {
    // It is one push, unless the process stalls for the whole delay between two adds.
    let pushes = output_of("delay").join("").replace("]push orders to [", ", ");
    assert_eq!(pushes, "push orders to [1, 2, 3]");
}

#[test]
fn the_jobs_example_prints_its_jobs_id_and_result() {
    assert_eq!(output_of("jobs"), ["tenant-a_1 gave 42"]);
}

#[test]
fn the_service_example_stops_in_order_and_exits_0_on_sigterm_and_sigint() {
    for signal in [process::Signal::TERM, process::Signal::INT] {
        let mut daemon = Process::spawn(example("service"));
        daemon.expect("beat");
        daemon.signal(signal);
        daemon.expect("stopped");
        assert_eq!(daemon.finish().code(), Some(0));
    }
}
