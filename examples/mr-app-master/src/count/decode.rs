//! A file's bytes, without a BOM, and in UTF-8 if the BOM says UTF-16.

use std::io::{self, BufRead, BufReader, Cursor, Read};

use encoding_rs::{Decoder, DecoderResult, Encoding, UTF_8};

const CHUNK_BYTES: usize = 16 << 10;

/// Malformed UTF-16 is an error: as U+FFFD, different words would be counted as one.
pub(super) fn decoded<'a>(mut file: impl Read + 'a) -> io::Result<Box<dyn Read + 'a>> {
    let mut head = Vec::new();
    file.by_ref().take(3).read_to_end(&mut head)?;
    let (encoding, bom_bytes) = Encoding::for_bom(&head).unwrap_or((UTF_8, 0));
    let bytes = Cursor::new(head.split_off(bom_bytes)).chain(file);
    if encoding == UTF_8 {
        return Ok(Box::new(bytes));
    }
    let decoder = Some(encoding.new_decoder_without_bom_handling());
    Ok(Box::new(Utf16 { bytes: BufReader::new(bytes), decoder, unread: Cursor::default() }))
}

struct Utf16<R> {
    bytes: BufReader<R>,
    /// `None` after the end of the file.
    decoder: Option<Decoder>,
    unread: Cursor<String>,
}

impl<R: Read> Read for Utf16<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.unread.fill_buf()?.is_empty()
            && let Some(decoder) = &mut self.decoder
        {
            let bytes = self.bytes.fill_buf()?;
            let (mut text, at_end) = (String::with_capacity(CHUNK_BYTES), bytes.is_empty());
            let (result, read) =
                decoder.decode_to_string_without_replacement(bytes, &mut text, at_end);
            if let DecoderResult::Malformed(..) = result {
                let message = format!("the text is malformed {}", decoder.encoding().name());
                return Err(io::Error::new(io::ErrorKind::InvalidData, message));
            }
            self.bytes.consume(read);
            self.unread = Cursor::new(text);
            if at_end {
                self.decoder = None;
            }
        }
        self.unread.read(buffer)
    }
}
