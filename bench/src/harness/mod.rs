//! What every area shares: rows, their checks, the meters, and the output.

pub mod chart;
pub mod hadoop;
pub mod meters;
pub mod report;
mod row;
mod tally;
pub mod threads;

pub use row::{Figures, Measured, Plan, Row, Target, Unit};
pub use tally::{SharedTotal, Tally, Total, Totals};

use std::time::Duration;

use creel::{Service, ServiceHandle};

/// How long a contender may take to finish before its row fails.
pub const PATIENCE: Duration = Duration::from_secs(30);

/// Inits and starts `service` as the root of a tree.
pub fn started(service: impl Service) -> anyhow::Result<ServiceHandle> {
    let root = ServiceHandle::new(service);
    root.init()?;
    root.start()?;
    Ok(root)
}

/// The figures of a run that did `count` things in `time`.
pub fn rate(count: u64, time: Duration) -> Figures {
    Ok(vec![count as f64 / time.as_secs_f64()])
}

/// The figures of a run that took many `times`: their p50 and p99.
pub fn percentiles(mut times: Vec<Duration>) -> Figures {
    times.sort_unstable();
    Ok([50, 99].map(|p| times[times.len() * p / 100].as_secs_f64()).to_vec())
}

/// The `index`th of a fixed random sequence of numbers below `bound`. `Harness.java` has its twin.
#[inline]
pub fn pick(index: u64, bound: u64) -> u64 {
    let x = index.wrapping_mul(0x9E37_79B9_7F4A_7C15);
    let x = (x ^ (x >> 32)).wrapping_mul(0xBF58_476D_1CE4_E5B9);
    ((x >> 32) * bound) >> 32
}

/// `1000000` as `1,000,000`.
pub fn commas(number: u64) -> String {
    match number {
        ..1000 => number.to_string(),
        _ => format!("{},{:03}", commas(number / 1000), number % 1000),
    }
}
