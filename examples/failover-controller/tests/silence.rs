//! The daemon's own troubles make no healthy shard look dead, and hide no dead one.

#![cfg(unix)]

#[path = "../../../tests/common/process.rs"]
mod process;

use std::io::Write;
use std::net::TcpStream;
use std::ops::Range;
use std::process::Command;
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;
use std::{fs, thread};

use process::{Process, Signal};
use rustix::process::{Pid, kill_process};

const DAEMON: &str = env!("CARGO_BIN_EXE_failover-controller");
const SILENCE: [&str; 2] = ["--silence-ms", "2000"];
const PERIOD: Duration = Duration::from_millis(100);
/// So many periods are longer than the silence.
const TOO_MANY_PERIODS: usize = 30;

/// Sends heartbeats until it is dropped.
struct HealthyAgent(Receiver<()>);

impl HealthyAgent {
    fn connect(address: &str, shards: Range<u16>) -> Self {
        let mut stream = TcpStream::connect(address).unwrap();
        let heartbeats: String = shards.map(|shard| format!("{shard}\n")).collect();
        let (sender, rounds) = mpsc::channel();
        thread::spawn(move || {
            while sender.send(()).is_ok() {
                // A daemon that is stopping has closed the connection.
                let _ = stream.write_all(heartbeats.as_bytes());
                thread::sleep(PERIOD);
            }
        });
        Self(rounds)
    }

    /// Waits until the agent has gone on for longer than the silence.
    fn outlast_silence(&self) {
        self.0.try_iter().for_each(drop);
        (0..TOO_MANY_PERIODS).for_each(|_| self.0.recv_timeout(Duration::from_secs(20)).unwrap());
    }
}

fn spawn(program: &str, arguments: &[&str]) -> Process {
    let mut command = Command::new(program);
    command.args(arguments).env("RUST_LOG", "info");
    Process::spawn(command)
}

/// Starts a healthy shard 1, and a shard 7 that is heard only once.
fn start_shards(log: &mut Process) -> (String, HealthyAgent) {
    let address = log.expect("listening on ");
    let agent = HealthyAgent::connect(&address, 1..2);
    log.expect("shard 1 is alive");
    TcpStream::connect(&address).unwrap().write_all(b"7\n").unwrap();
    log.expect("shard 7 is alive");
    (address, agent)
}

/// Reads the log to its end.
#[track_caller]
fn assert_only_shard_7_was_promoted(log: &mut Process) {
    assert_eq!(log.finish().code(), Some(0), "{:#?}", log.output);
    let lines = log.output.iter().filter_map(|line| Some(line.split_once("] shard ")?.1));
    let verdicts: Vec<_> = lines.filter(|line| !line.ends_with("is alive")).collect();
    assert_eq!(verdicts, ["7 is silent", "7 has a new primary"]);
}

#[test]
fn after_a_freeze_only_the_dead_shard_is_promoted() {
    let mut daemon = spawn(DAEMON, &SILENCE);
    let (_, agent) = start_shards(&mut daemon);
    daemon.signal(Signal::STOP);
    agent.outlast_silence();
    daemon.signal(Signal::CONT);
    daemon.expect("shard 7 has a new primary");
    daemon.signal(Signal::TERM);
    assert_only_shard_7_was_promoted(&mut daemon);
}

#[test]
fn after_a_stalled_handler_only_the_dead_shard_is_promoted() {
    let pipe = format!("{}/log-{}", env!("CARGO_TARGET_TMPDIR"), std::process::id());
    assert!(spawn("mkfifo", &[&pipe]).finish().success());
    let mut log = spawn("cat", &[&pipe]);
    let script = r#"pipe=$1; shift; exec "$0" "$@" 2>"$pipe""#;
    let mut daemon = spawn("sh", &["-c", script, DAEMON, &pipe, SILENCE[0], SILENCE[1]]);
    let (address, agent) = start_shards(&mut log);
    fs::remove_file(pipe).unwrap();

    // The handler logs each new shard, and so blocks once these have filled the pipe.
    log.signal(Signal::STOP);
    let _crowd = HealthyAgent::connect(&address, 1000..2500);
    agent.outlast_silence();
    log.signal(Signal::CONT);

    log.expect("shard 7 has a new primary");
    daemon.signal(Signal::TERM);
    assert_eq!(daemon.finish().code(), Some(0));
    assert_only_shard_7_was_promoted(&mut log);
}

#[test]
fn a_slow_stop_finishes_the_dead_shards_promotion_and_begins_no_other() {
    // The promotion succeeds once the test has ended its `cat`.
    let promote = "sh -c 'echo pid $$; exec cat'; true";
    let mut daemon = spawn(DAEMON, &[SILENCE[0], SILENCE[1], "--", "sh", "-c", promote]);
    let (_, agent) = start_shards(&mut daemon);
    let cat = Pid::from_raw(daemon.expect("pid ").parse().unwrap()).unwrap();
    daemon.signal(Signal::TERM);
    daemon.expect("no longer listening");
    agent.outlast_silence();
    kill_process(cat, Signal::KILL).unwrap();
    assert_only_shard_7_was_promoted(&mut daemon);
}
