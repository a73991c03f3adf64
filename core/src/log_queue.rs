//! The way to the logger, which is user code: it may block or panic.

use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;

use log::Level;

use crate::log_line::{Facts, Line};
use crate::signal::Signal;
use crate::sync::Mutex;
use crate::sync::thread::{Builder, JoinHandle};

/// How many lines wait for a blocked logger, before later ones are only counted.
const MAX_LINES: usize = 1 << 16;

/// Lines on their way to the logger. A thread writes them, and ends when none is left.
#[derive(Debug, Default)]
pub struct LogQueue {
    /// The logger is not called under this lock.
    state: Mutex<State>,
    /// Notified when the last line has been written.
    pub written: Signal,
}

#[derive(Debug, Default)]
struct State {
    lines: VecDeque<Line>,
    dropped: u64,
    is_writing: bool,
    writer: Option<JoinHandle<()>>,
}

impl LogQueue {
    pub(crate) fn push(self: &Arc<Self>, line: Line) {
        let mut state = self.state.lock();
        if state.lines.len() == MAX_LINES {
            state.dropped += 1;
            return;
        }
        state.lines.push_back(line);
        if !state.is_writing {
            let queue = self.clone();
            let writer = Builder::new().name("creel:log".to_owned());
            // If the spawn fails, the next line tries again.
            state.writer = writer.spawn(move || queue.write_all()).ok();
            state.is_writing = state.writer.is_some();
        }
    }

    fn write_all(&self) {
        while let Some(line) = self.pop() {
            line.write();
        }
        self.written.notify();
    }

    fn pop(&self) -> Option<Line> {
        let mut state = self.state.lock();
        let line = state.lines.pop_front().or_else(|| match mem::take(&mut state.dropped) {
            0 => None,
            dropped => {
                let text = format!("the logger was blocked: {dropped} lines are lost");
                Some(Line { level: Level::Error, text, facts: Facts::default() })
            }
        });
        state.is_writing = line.is_some();
        line
    }

    /// If every line has been written, joins the thread that wrote them and returns true.
    pub fn try_join(&self) -> bool {
        let mut state = self.state.lock();
        if state.is_writing {
            return false;
        }
        let writer = state.writer.take();
        drop(state);
        writer.map(JoinHandle::join);
        true
    }
}
