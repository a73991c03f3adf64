//! `tests/signals.rs` has more tests of signals.

use std::process::ExitCode;

use creel::Phase::{Drain, Init, Start, Stop};

use crate::common::{Log, in_own_process};

#[test]
fn launch_succeeds_only_on_a_clean_end() {
    // It takes the process's signals.
    in_own_process(&[], || {
        let stopping = || {
            Log::new().probe("r").on(Start, |cx| {
                cx.request_stop();
                Ok(())
            })
        };
        assert_eq!(creel::launch(stopping()), ExitCode::SUCCESS);
        assert_eq!(creel::launch(stopping().with(Log::new().probe("cut"))), ExitCode::SUCCESS);
        for phase in [Init, Start, Drain, Stop] {
            assert_eq!(creel::launch(stopping().failing(phase)), ExitCode::FAILURE, "{phase}");
        }
    });
}

#[cfg(all(unix, feature = "signals"))]
#[test]
fn a_run_that_ends_leaves_the_signals_to_those_that_go_on() {
    use creel::{ServiceHandle, ServiceState};
    use rustix::process::{Signal, getpid, kill_process};

    use crate::common::{background, eventually};

    in_own_process(&[], || {
        let [(first, first_run), (_, second_run), (_, third_run)] = ["a", "b", "c"].map(|name| {
            let tree = ServiceHandle::new(Log::new().probe(name));
            let running = tree.clone();
            let run = background(move || running.run());
            eventually(|| (tree.state() == ServiceState::Started).then_some(()));
            (tree, run)
        });
        first.request_stop();
        first_run.join().unwrap();
        kill_process(getpid(), Signal::TERM).unwrap();
        second_run.join().unwrap();
        third_run.join().unwrap();
    });
}
