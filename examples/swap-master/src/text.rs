//! A file's text, read in a way that a stop can interrupt.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::thread;
use std::time::Duration;

use creel::JobContext;
use encoding_rs::{DecoderResult, UTF_8};

const CHUNK_BYTES: usize = 64 * 1024;
const STOP_CHECK_INTERVAL: Duration = Duration::from_millis(50);

/// Gives UTF-8, from a file in UTF-8 or in the encoding that its BOM names.
pub(crate) struct TextReader<'a> {
    chunks: Receiver<io::Result<String>>,
    unread: VecDeque<u8>,
    job: &'a JobContext,
}

impl<'a> TextReader<'a> {
    /// A FIFO can block `open` and `read` for ever, and no signal ends either call. So both run on
    /// a thread outside the tree, which a stop does not wait for.
    pub(crate) fn spawn(path: &Path, job: &'a JobContext) -> io::Result<Self> {
        let (path, (sender, chunks)) = (path.to_owned(), mpsc::sync_channel(2));
        thread::Builder::new().name("reader".into()).spawn(move || {
            if let Err(error) = send_chunks(&path, &sender) {
                let _ = sender.send(Err(error));
            }
        })?;
        Ok(Self { chunks, unread: VecDeque::new(), job })
    }
}

impl Read for TextReader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.unread.is_empty() {
            if self.job.is_stopping() {
                // Not `ErrorKind::Interrupted`, which callers retry.
                return Err(io::Error::other("interrupted"));
            }
            match self.chunks.recv_timeout(STOP_CHECK_INTERVAL) {
                Ok(chunk) => self.unread = chunk?.into_bytes().into(),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => break,
            }
        }
        self.unread.read(buffer)
    }
}

fn send_chunks(path: &Path, chunks: &SyncSender<io::Result<String>>) -> io::Result<()> {
    let mut file = BufReader::with_capacity(CHUNK_BYTES, File::open(path)?);
    let mut decoder = UTF_8.new_decoder();
    loop {
        let bytes = file.fill_buf()?;
        let (mut text, at_end) = (String::with_capacity(CHUNK_BYTES), bytes.is_empty());
        let (result, read) = decoder.decode_to_string_without_replacement(bytes, &mut text, at_end);
        file.consume(read);
        // The text before an error is sent too, so that the error falls on the right line.
        chunks.send(Ok(text)).map_err(io::Error::other)?;
        if let DecoderResult::Malformed(..) = result {
            let encoding = decoder.encoding().name();
            return Err(io::Error::other(format!("the text is malformed {encoding}")));
        } else if at_end {
            return Ok(());
        }
    }
}
