//! The job.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::Path;

use creel::JobContext;
use indicatif::ProgressBar;
use sha2::{Digest, Sha256};

/// A file's SHA-256 sum in hexadecimal. A cancel ends it after the chunk that it is at.
pub(crate) fn of(path: &Path, cx: &JobContext, bar: &ProgressBar) -> anyhow::Result<String> {
    let mut file = BufReader::with_capacity(1 << 16, bar.wrap_read(File::open(path)?));
    let mut sum = Sha256::new();
    loop {
        cx.checkpoint()?;
        let chunk = file.fill_buf()?;
        if chunk.is_empty() {
            return Ok(hex::encode(sum.finalize()));
        }
        sum.update(chunk);
        file.consume(file.buffer().len());
    }
}
