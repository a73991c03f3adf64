//! Prints to standard error, which may block for ever, on one thread for the whole process.

use std::collections::VecDeque;
use std::io::{self, Write, stderr};
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::Builder;

use creel_core::sync::Mutex;

/// Bounds memory while standard error is blocked, with room for the statuses of many trees.
const CAPACITY: usize = 64;

type Queue = VecDeque<(String, Sender<()>)>;

/// The texts that wait: `Some` exactly while the printing thread runs. Never print under this lock.
static QUEUE: Mutex<Option<Queue>> = Mutex::new(None);

/// Queues `text`, or drops `text` if the queue is full. The receiver disconnects once `text` has
/// been written or dropped. The error is that of spawning the thread.
pub(crate) fn print(text: &str) -> io::Result<Receiver<()>> {
    let mut queue = QUEUE.lock();
    if queue.is_none() {
        Builder::new().name("creel:stderr".into()).spawn(|| {
            while let Some((text, _printed)) = next() {
                let _ = stderr().write_all(text.as_bytes());
            }
        })?;
    }
    let queue = queue.get_or_insert_default();
    let (sender, printed) = mpsc::channel();
    if queue.len() < CAPACITY {
        queue.push_back((text.to_owned(), sender));
    }
    Ok(printed)
}

fn next() -> Option<(String, Sender<()>)> {
    let mut queue = QUEUE.lock();
    queue.take_if(|queue| queue.is_empty());
    queue.as_mut()?.pop_front()
}
