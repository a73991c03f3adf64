use std::time::Duration;

use creel::Service;
use creel::testkit::Simulation;

pub(crate) const NOW: Duration = Duration::ZERO;
pub(crate) const SECOND: Duration = Duration::from_secs(1);
pub(crate) const HOUR: Duration = Duration::from_secs(3600);

pub(crate) fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

#[track_caller]
pub(crate) fn simulated(service: impl Service) -> Simulation {
    Simulation::new(service).started().unwrap()
}
