//! What creel's engines share: clock, deadline queue, retry policy, admission and counters.
