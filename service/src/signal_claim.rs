//! Takes the process's signals for the runs, and gives them back when the last run ends.
//!
//! signal-hook never removes its handler, so a default action is given back by emulating it.

use std::ffi::c_int;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::{io, process};

use creel_core::sync::Mutex;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM, SIGUSR1};
use signal_hook::flag;
use signal_hook::iterator::Handle;

use crate::disposition::Disposition;

/// Whether no [`SignalClaim`] exists. Read by signal handlers, and written under [`CLAIMS`].
static UNCLAIMED: AtomicBool = AtomicBool::new(true);

struct Claims {
    count: usize,
    /// The signals whose default action has been registered with signal-hook.
    emulated: Vec<c_int>,
}

/// The lock also keeps one run from reading a disposition while another is installing a handler.
static CLAIMS: Mutex<Claims> = Mutex::new(Claims { count: 0, emulated: Vec::new() });

/// The kernel discards a signal to PID 1 that has its default action. signal-hook's emulation then
/// falls back on `abort`, whose SIGABRT is discarded too, and the process crashes.
pub(crate) fn can_emulate_default() -> bool {
    process::id() != 1
}

/// Suspends the default actions until it is dropped.
pub(crate) struct SignalClaim(());

impl SignalClaim {
    /// Adds to `signals` each of creel's signals that is not ignored.
    pub(crate) fn new(signals: &Handle) -> io::Result<Self> {
        let mut claims = CLAIMS.lock();
        for signal in [SIGHUP, SIGINT, SIGTERM, SIGUSR1] {
            // A wrong guess about SIGHUP would stop a daemon under `nohup` when its user logs out.
            let guess = if signal == SIGHUP { Disposition::Ignored } else { Disposition::Default };
            match Disposition::of(signal).unwrap_or(guess) {
                Disposition::Ignored => continue,
                // Actions run in the order of registration. If this one came after `add_signal`,
                // the signal could end the run first, and then find `UNCLAIMED` set.
                Disposition::Default
                    if can_emulate_default() && !claims.emulated.contains(&signal) =>
                {
                    flag::register_conditional_default(signal, &UNCLAIMED)?;
                    claims.emulated.push(signal);
                }
                Disposition::Default | Disposition::Handled => {}
            }
            signals.add_signal(signal)?;
        }
        claims.count += 1;
        UNCLAIMED.store(false, SeqCst);
        Ok(Self(()))
    }
}

impl Drop for SignalClaim {
    fn drop(&mut self) {
        let mut claims = CLAIMS.lock();
        claims.count -= 1;
        UNCLAIMED.store(claims.count == 0, SeqCst);
    }
}
