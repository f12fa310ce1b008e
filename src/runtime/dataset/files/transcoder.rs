//! Text in another encoding, read as UTF-8 without replacing the bytes that mean nothing in it.

use std::io::{self, BufRead, Read};

use encoding_rs::{Decoder, DecoderResult, Encoding};

/// It stands where the input is malformed. No UTF-8 has it, so the reader fails at that very line.
const MALFORMED: u8 = 0xff;

pub(super) struct Transcoder<R> {
    input: R,
    /// `None` once the input has ended.
    decoder: Option<Decoder>,
}

impl<R> Transcoder<R> {
    pub(super) fn new(input: R, encoding: &'static Encoding) -> Self {
        Self {
            input,
            decoder: Some(encoding.new_decoder()),
        }
    }
}

impl<R: BufRead> Read for Transcoder<R> {
    /// The buffer has to have room for a character and more, as that of a `BufReader` does.
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while let Some(decoder) = &mut self.decoder {
            let (input, room) = (self.input.fill_buf()?, buffer.len() - 1);
            let is_last = input.is_empty();
            let (result, read, mut written) =
                decoder.decode_to_utf8_without_replacement(input, &mut buffer[..room], is_last);
            self.input.consume(read);
            match result {
                DecoderResult::InputEmpty if is_last => self.decoder = None,
                DecoderResult::Malformed(..) => {
                    (buffer[written], written) = (MALFORMED, written + 1)
                }
                _ => {}
            }
            if written > 0 {
                return Ok(written);
            }
        }
        Ok(0)
    }
}
