//! The daemon as a real process, with real sockets and signals.

#![cfg(unix)]

#[path = "../../../tests/common/process.rs"]
mod process;

use std::io::Write;
use std::net::{TcpListener, TcpStream};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::Command;
use std::thread;
use std::time::{Duration, Instant};

use process::{Process, Signal};
use rustix::process::{Pid, kill_process, kill_process_group};

const NEVER_SILENT: [&str; 2] = ["--silence-ms", "3600000"];

fn spawn(arguments: &[&str]) -> Process {
    let mut command = Command::new(env!("CARGO_BIN_EXE_failover-controller"));
    command.args(arguments).env("RUST_LOG", "info");
    Process::spawn(command)
}

/// A daemon that is listening, and its address.
fn listening(arguments: &[&str]) -> (Process, String) {
    let mut daemon = spawn(arguments);
    let address = daemon.expect("listening on ");
    (daemon, address)
}

/// As `listening`, in a process group of its own and with a limit on open files.
fn listening_alone(max_files: u32, arguments: &[&str]) -> (Process, String, Pid) {
    let script = format!("echo pid $$; ulimit -n {max_files}; exec \"$0\" \"$@\"");
    let mut command = Command::new("sh");
    command.args(["-c", &script, env!("CARGO_BIN_EXE_failover-controller")]).args(arguments);
    command.env("RUST_LOG", "info").process_group(0);
    let mut daemon = Process::spawn(command);
    let (pid, address) = (pid(&mut daemon), daemon.expect("listening on "));
    (daemon, address, pid)
}

/// The next process id in the output.
fn pid(daemon: &mut Process) -> Pid {
    Pid::from_raw(daemon.expect("pid ").parse().unwrap()).unwrap()
}

fn agent(address: &str, text: &str) -> TcpStream {
    let mut stream = TcpStream::connect(address).unwrap();
    stream.write_all(text.as_bytes()).unwrap();
    stream
}

/// The sum of the numbers that follow `label` in the output.
fn total(daemon: &Process, label: &str) -> u64 {
    let numbers = daemon.output.iter().filter_map(|line| line.split_once(label));
    numbers.map(|(_, number)| number.parse::<u64>().unwrap()).sum()
}

#[track_caller]
fn terminate(daemon: &mut Process) {
    daemon.signal(Signal::TERM);
    assert_eq!(daemon.finish().code(), Some(0), "{:#?}", daemon.output);
}

#[test]
fn sigterm_under_a_flood_exits_0_with_every_accepted_heartbeat_handled() {
    for run in 0..200 {
        let (mut daemon, address) = listening(&NEVER_SILENT);
        let floods = [0, 1].map(|_| {
            let mut stream = agent(&address, "");
            let heartbeats: String = (0..1000).map(|shard| format!("{shard}\n")).collect();
            thread::spawn(move || while stream.write_all(heartbeats.as_bytes()).is_ok() {})
        });
        // The signal comes at another point of the flood in each run.
        daemon.expect(&format!("shard {} is alive", run * 5));
        terminate(&mut daemon);
        let accepted = total(&daemon, "heartbeats accepted: ");
        assert!(accepted > run * 5, "run {run}");
        assert_eq!(total(&daemon, "heartbeats handled: "), accepted, "run {run}");
        floods.into_iter().for_each(|flood| flood.join().unwrap());
    }
}

#[test]
fn a_second_sigint_ends_a_stop_that_hangs() {
    // This command waits for input that never comes, and lets go of the daemon's output.
    let hang = "echo hanging; exec cat >/dev/null 2>&1";
    let (mut daemon, address) = listening(&["--silence-ms", "1", "--", "sh", "-c", hang]);
    agent(&address, "7\n");
    daemon.expect("hanging");
    daemon.signal(Signal::INT);
    daemon.expect("no longer listening");
    daemon.signal(Signal::USR1);
    daemon.expect("running a task of key `shard 7`");
    // A SIGINT within 100 ms of the first counts as the same one.
    let after_first = Instant::now();
    while after_first.elapsed() <= Duration::from_millis(100) {
        daemon.signal(Signal::INT);
        thread::yield_now();
    }
    daemon.signal(Signal::INT);
    assert_eq!(daemon.finish().signal(), Some(Signal::INT.as_raw()));
}

#[test]
fn a_taken_port_exits_1_with_the_path_and_the_cause_after_stopping_what_had_started() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap();
    let cause = TcpListener::bind(address).unwrap_err();
    let mut daemon = spawn(&["--port", &address.port().to_string()]);
    daemon.expect("the promoter has started");
    daemon.expect("the promoter is stopping");
    daemon.expect("heartbeats handled: 0");
    assert_eq!(
        daemon.expect("error: "),
        format!("`controller/listener` failed in start: cannot listen on {address}: {cause}")
    );
    assert_eq!(daemon.finish().code(), Some(1));
}

#[test]
fn sigusr1_prints_the_status_tree_and_the_daemon_goes_on() {
    let (mut daemon, address) = listening(&NEVER_SILENT);
    let mut idle = agent(&address, "7\n");
    daemon.expect("shard 7 is alive");
    daemon.signal(Signal::USR1);
    for line in ["controller [", "├─ events [Started]", "accepted 1", "└─ promoter [Started]"]
    {
        daemon.expect(line);
    }
    idle.write_all(b"8\n").unwrap();
    daemon.expect("shard 8 is alive");
    terminate(&mut daemon);
}

#[test]
fn a_silent_shard_is_promoted_and_its_new_primary_is_watched() {
    let (mut daemon, address) = listening(&["--silence-ms", "20"]);
    for _ in 0..2 {
        agent(&address, "7\n");
        for line in ["shard 7 is alive", "shard 7 is silent", "promote 7", "7 has a new primary"] {
            daemon.expect(line);
        }
    }
    terminate(&mut daemon);
}

#[test]
fn a_stop_finishes_the_promotions_that_were_asked_for() {
    let (mut daemon, address) = listening(&["--silence-ms", "1"]);
    agent(&address, &(1..=20).map(|shard| format!("{shard}\n")).collect::<String>());
    daemon.expect("shard 20 is silent");
    terminate(&mut daemon);
    assert_eq!(daemon.output.iter().filter(|line| line.ends_with("a new primary")).count(), 20);
}

#[test]
fn a_failing_promoter_is_rebuilt_until_its_budget_is_spent() {
    let (mut daemon, address) = listening(&["--silence-ms", "1", "--", "false"]);
    agent(&address, "7\n");
    for longest in [100.0, 200.0, 400.0] {
        let backoff = daemon.expect("`controller/supervisor/promoter` is rebuilt in ");
        let backoff: f64 = backoff.trim_end_matches("ms").parse().unwrap();
        assert!((longest / 2.0..=longest).contains(&backoff), "{backoff}");
    }
    let error = daemon.expect("error: `controller/supervisor` failed");
    assert!(error.contains("gave up after 3 restarts") && error.contains("promote shard 7"));
    assert_eq!(daemon.finish().code(), Some(1));
}

#[test]
fn a_bad_line_drops_its_agent_and_nobody_else() {
    let (mut daemon, address) = listening(&NEVER_SILENT);
    for (text, why) in [("seven\n", "\"seven\" is not a shard"), (&"7".repeat(99), "longer than")] {
        let _agent = agent(&address, text);
        assert!(daemon.expect("is dropped: ").contains(why));
    }
    agent(&address, "\r\n 8\r\n");
    daemon.expect("shard 8 is alive");
    terminate(&mut daemon);
    assert_eq!(total(&daemon, "heartbeats handled: "), 1);
}

#[test]
fn agents_beyond_the_limit_are_refused() {
    let (mut daemon, address) = listening(&NEVER_SILENT);
    let connect = |shard| {
        let agent = agent(&address, &format!("{shard}\n"));
        daemon.expect(&format!("shard {shard} is alive"));
        agent
    };
    let _agents: Vec<_> = (0..256).map(connect).collect();
    agent(&address, "");
    daemon.expect("is refused: 256 are connected");
    terminate(&mut daemon);
}

#[test]
fn ctrl_c_at_a_terminal_lets_the_running_promotion_finish() {
    // The promotion succeeds once the test has ended its `cat`.
    let promote = "sh -c 'echo pid $$; exec cat'; true";
    let (mut daemon, address, group) =
        listening_alone(64, &["--silence-ms", "1", "--", "sh", "-c", promote]);
    agent(&address, "7\n");
    let cat = pid(&mut daemon);
    kill_process_group(group, Signal::INT).unwrap();
    daemon.expect("no longer listening");
    kill_process(cat, Signal::KILL).expect("the promotion is still running");
    daemon.expect("shard 7 has a new primary");
    assert_eq!(daemon.finish().code(), Some(0), "{:#?}", daemon.output);
}

#[test]
fn a_daemon_that_is_out_of_descriptors_goes_on_promoting_and_accepts_again_later() {
    let (mut daemon, address, _) = listening_alone(32, &["--silence-ms", "1"]);
    let mut agents: Vec<_> = (0..32).map(|_| agent(&address, "")).collect();
    daemon.expect("cannot accept agents");
    agents[0].write_all(b"7\n").unwrap();
    daemon.expect("shard 7 has a new primary");
    drop(agents);
    agent(&address, "8\n");
    daemon.expect("shard 8 is alive");
    terminate(&mut daemon);
}

#[cfg(target_os = "linux")]
#[test]
fn a_daemon_that_is_out_of_descriptors_stops_cleanly() {
    use rustix::process::{Resource, Rlimit, prlimit};
    let (mut daemon, address, pid) = listening_alone(64, &NEVER_SILENT);
    let _idle = agent(&address, "7\n");
    daemon.expect("shard 7 is alive");
    // Descriptors 0 to 2 are taken, so nothing more can be opened.
    prlimit(Some(pid), Resource::Nofile, Rlimit { current: Some(3), maximum: Some(3) }).unwrap();
    terminate(&mut daemon);
}
