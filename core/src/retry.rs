use std::time::Duration;

/// How long to wait before each retry, and how many to make.
///
/// The wait doubles from retry to retry, up to a cap. The default begins at 100 ms, is capped at
/// 30 s and has no limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RetryPolicy {
    first: Duration,
    cap: Duration,
    max_retries: Option<u32>,
}

impl Default for RetryPolicy {
    fn default() -> Self {
        Self::backoff(Duration::from_millis(100), Duration::from_secs(30))
    }
}

impl RetryPolicy {
    /// Waits `first` before the first retry and twice as long before each next, but at most `cap`.
    #[must_use]
    pub fn backoff(first: Duration, cap: Duration) -> Self {
        Self { first, cap, max_retries: None }
    }

    /// Gives up after this many retries, which is one less than the number of attempts.
    #[must_use]
    pub fn max_retries(self, retries: u32) -> Self {
        Self { max_retries: Some(retries), ..self }
    }

    /// The wait after the given number of failures in a row, or `None` to give up.
    pub fn delay(&self, failures: u32) -> Option<Duration> {
        if self.max_retries.is_some_and(|max| failures > max) {
            return None;
        }
        // Whole-number doubling, so that a simulation sees 200 ms and not a float's neighbour of it.
        // A hundred doublings take one nanosecond past `Duration::MAX`.
        let delay = (1..failures.min(100)).fold(self.first, |delay, _| delay.saturating_mul(2));
        Some(delay.min(self.cap))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn delays_double_up_to_the_cap_and_end_at_the_limit() {
        let ms = Duration::from_millis;
        let policy = RetryPolicy::backoff(ms(100), ms(500)).max_retries(4);
        let delays: Vec<_> = (1..).map_while(|n| policy.delay(n)).collect();
        assert_eq!(delays, [ms(100), ms(200), ms(400), ms(500)]);
    }

    #[test]
    fn extreme_durations_are_safe() {
        let huge = RetryPolicy::backoff(Duration::from_nanos(1), Duration::MAX);
        assert_eq!(huge.delay(u32::MAX), Some(Duration::MAX));
        let zero = RetryPolicy::backoff(Duration::ZERO, Duration::ZERO);
        assert_eq!(zero.delay(9), Some(Duration::ZERO));
    }
}
