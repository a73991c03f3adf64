//! What the process does with a signal. Safe Rust cannot ask `sigaction`, so this reads `/proc`.

use std::ffi::c_int;
use std::fs;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Disposition {
    Default,
    Ignored,
    Handled,
}

impl Disposition {
    /// `None` without Linux's `/proc`.
    pub(crate) fn of(signal: c_int) -> Option<Self> {
        let status = fs::read("/proc/self/status").ok()?;
        // The file holds the program's name, which need not be UTF-8.
        let status = String::from_utf8_lossy(&status);
        let is_in = |field| {
            let mask = status.lines().find_map(|line| line.strip_prefix(field))?;
            Some(u128::from_str_radix(mask.trim(), 16).ok()? >> (signal - 1) & 1 == 1)
        };
        Some(match (is_in("SigIgn:")?, is_in("SigCgt:")?) {
            (true, _) => Self::Ignored,
            (_, true) => Self::Handled,
            _ => Self::Default,
        })
    }
}
