use std::io::{Write, stderr};
use std::process::ExitCode;

use crate::{Service, ServiceError, ServiceHandle};

/// Runs a tree as `main`: [`ServiceHandle::run`], and then an exit code that is 0 only on a clean
/// end. A failure is printed to standard error, with the service's path and the chain of causes.
#[doc(alias = "ServiceLauncher")]
pub fn launch(service: impl Service) -> ExitCode {
    match ServiceHandle::new(service).run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            let _ = writeln!(stderr(), "error: {error}");
            ExitCode::FAILURE
        }
    }
}

impl ServiceHandle {
    /// Inits and starts the tree, and waits until it has stopped.
    ///
    /// With the `signals` feature on Unix it takes three signals meanwhile. SIGINT or SIGTERM stops
    /// the tree in order, and a second one ends the process at once. SIGUSR1 prints the
    /// [status](Self::status) to standard error. If several trees are in `run` at once, each gets
    /// the signal.
    ///
    /// On one of the tree's own threads it is an error.
    pub fn run(&self) -> Result<(), ServiceError> {
        #[cfg(all(unix, feature = "signals"))]
        let _signals = signals::Watcher::new(self)?;
        match self.init().and_then(|()| self.start()) {
            Err(error @ (ServiceError::IllegalTransition { .. } | ServiceError::Wait(_)))
                if self.state() != crate::ServiceState::Stopped =>
            {
                Err(error)
            }
            // Whether it came up, failed or was stopped on the way, the tree has the verdict.
            _ => self.wait(),
        }
    }
}

#[cfg(all(unix, feature = "signals"))]
mod signals {
    use std::io::{self, Write, stderr};
    use std::sync::atomic::AtomicBool;
    use std::sync::atomic::Ordering::SeqCst;
    use std::sync::{Arc, LazyLock, Mutex, PoisonError};
    use std::thread::{Builder, JoinHandle};

    use signal_hook::consts::{SIGINT, SIGTERM, SIGUSR1};
    use signal_hook::flag;
    use signal_hook::iterator::{Handle, Signals};

    use crate::{ServiceError, ServiceHandle};

    /// While it is set, SIGINT and SIGTERM end the process, as they would without creel. Each of
    /// them sets it. The handlers stay for good, because removing one leaves its signal ignored.
    static FATAL: LazyLock<Result<Arc<AtomicBool>, Arc<io::Error>>> = LazyLock::new(|| {
        let fatal = Arc::new(AtomicBool::new(true));
        for signal in [SIGINT, SIGTERM] {
            flag::register_conditional_default(signal, fatal.clone())?;
            flag::register(signal, fatal.clone())?;
        }
        Ok(fatal)
    });

    /// Counts a watcher in or out. Only the first makes signals orderly and only the last makes
    /// them fatal again, so that runs may overlap.
    fn count_watcher(fatal: &AtomicBool, comes: bool) {
        static WATCHERS: Mutex<usize> = Mutex::new(0);
        let mut watchers = WATCHERS.lock().unwrap_or_else(PoisonError::into_inner);
        let others = *watchers - usize::from(!comes);
        *watchers = others + usize::from(comes);
        if others == 0 {
            fatal.store(!comes, SeqCst);
        }
    }

    pub(super) struct Watcher {
        signals: Handle,
        thread: Option<JoinHandle<()>>,
    }

    impl Watcher {
        pub(super) fn new(tree: &ServiceHandle) -> Result<Self, ServiceError> {
            let name = format!("{}:signals", tree.name().escape_debug());
            let spawn = || {
                let fatal = FATAL.clone()?;
                let mut signals = Signals::new([SIGINT, SIGTERM, SIGUSR1])?;
                let (handle, tree) = (signals.handle(), tree.clone());
                let thread = Builder::new().name(name.clone()).spawn(move || {
                    for signal in &mut signals {
                        match signal {
                            SIGUSR1 => {
                                drop(stderr().write_all(tree.status().to_string().as_bytes()))
                            }
                            _ => tree.request_stop(),
                        }
                    }
                })?;
                count_watcher(&fatal, true);
                Ok(Self { signals: handle, thread: Some(thread) })
            };
            spawn().map_err(|cause| ServiceError::Spawn { thread: name, cause })
        }
    }

    impl Drop for Watcher {
        fn drop(&mut self) {
            FATAL.iter().for_each(|fatal| count_watcher(fatal, false));
            self.signals.close();
            self.thread.take().map(JoinHandle::join);
        }
    }
}
