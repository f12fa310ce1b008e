//! Reading a slice of a file as blocks of whole lines, decompressed and in UTF-8.

use std::fmt::Display;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::rc::Rc;

use encoding_rs::Encoding;

use super::input_file::CheckedFile;
use super::splits::Slice;
use super::transcoder::Transcoder;
use crate::runtime::error::{Error, Result};
use crate::runtime::task::context::TaskContext;

/// The limit of a line, of a CSV record, and of a file that is read whole.
pub(super) const MAX_RECORD: usize = 128 << 20;
pub(super) const BLOCK: usize = 64 << 10;
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// The lines that start in a slice. Offsets count the bytes of the decoded text.
pub(super) struct Blocks {
    task: Rc<TaskContext>,
    slice: Slice,
    reader: Decoded,
    /// The current block.
    pub(super) text: String,
    /// Where the next block starts, which is at the start of a line.
    offset: u64,
    /// A line that starts here or later belongs to another slice.
    end: u64,
}

impl Blocks {
    pub(super) fn open(task: &Rc<TaskContext>, slice: Slice) -> Result<Self> {
        Self::open_from(task, slice, 0)
    }

    /// Leaves out the lines before the offset `first`, which is the start of a line.
    pub(super) fn open_from(task: &Rc<TaskContext>, slice: Slice, first: u64) -> Result<Self> {
        let open = || {
            let mut reader = Decoded::open(&slice)?;
            let end = match reader {
                Decoded::Plain(_) => slice.end,
                Decoded::Stream(..) if slice.start == 0 => u64::MAX,
                Decoded::Stream(..) => return Ok((reader, 0, 0)),
            };
            let mut offset = skip_start(reader.bytes(), slice.options.skip_lines)?.max(first);
            match &mut reader {
                Decoded::Plain(file) if slice.start > offset => {
                    offset = seek_line(file, slice.start, end)?;
                }
                _ if first == 0 => {}
                Decoded::Plain(file) => _ = file.seek(SeekFrom::Start(offset))?,
                Decoded::Stream(..) => {
                    reader = Decoded::open(&slice)?;
                    io::copy(&mut reader.bytes().take(offset), &mut io::sink())?;
                }
            }
            Ok((reader, offset, end))
        };
        let (reader, offset, end) = open().map_err(Error::io("read", slice.file.path()))?;
        Ok(Self {
            task: Rc::clone(task),
            slice,
            reader,
            text: String::new(),
            offset,
            end,
        })
    }

    /// Whether the file can be read from its middle.
    pub(super) fn is_splittable(&self) -> bool {
        matches!(self.reader, Decoded::Plain(_))
    }

    /// Returns the offset of the byte at `index` in the current block.
    #[inline]
    pub(super) fn offset_of(&self, index: usize) -> u64 {
        self.offset - (self.text.len() - index) as u64
    }

    /// Whether a line that starts at `index` in the current block belongs to this slice.
    #[inline]
    pub(super) fn owns(&self, index: usize) -> bool {
        self.offset_of(index) < self.end
    }

    /// Moves on to the next block, or returns false at the end of the slice.
    pub(super) fn advance(&mut self) -> Result<bool> {
        if let Some(skipped) = self.task.skipped_input.get() {
            let more = self
                .skip_ahead()
                .map_err(Error::io("read", self.slice.file.path()))?;
            self.task.skipped_input.set(Some(skipped + more));
        }
        self.text.clear();
        let left = self.end.saturating_sub(self.offset);
        Ok(left > 0 && self.append(left.min(BLOCK as u64) as usize)?)
    }

    /// For a sample: leaves out what lies between two blocks of a long slice. Returns how much that is.
    fn skip_ahead(&mut self) -> io::Result<u64> {
        const BLOCKS_IN_SAMPLE: u64 = 32;
        let (before, stride) = (
            self.offset,
            (self.slice.end - self.slice.start) / BLOCKS_IN_SAMPLE,
        );
        let next = (before + stride.saturating_sub(BLOCK as u64)).min(self.end);
        if let Decoded::Plain(file) = &mut self.reader
            && !self.text.is_empty()
            && next > before
        {
            self.offset = seek_line(file, next, self.end)?;
        }
        Ok(self.offset - before)
    }

    /// Keeps the block from `index` on, and adds more lines, even those of the next slice. Returns
    /// false at the end of the file.
    pub(super) fn extend_from(&mut self, index: usize) -> Result<bool> {
        self.text.drain(..index);
        // Doubling keeps the time linear for a caller who starts over each time.
        let room = MAX_RECORD.saturating_sub(self.text.len());
        self.append(self.text.len().min(room).max(BLOCK))
    }

    /// Reads `wanted` bytes, and on to the end of the line that has the last of them.
    fn append(&mut self, wanted: usize) -> Result<bool> {
        let mut bytes = std::mem::take(&mut self.text).into_bytes();
        let (kept, reader) = (bytes.len(), self.reader.bytes());
        let start = self.offset - kept as u64;
        let mut read = || {
            bytes.resize(kept + wanted - 1, 0);
            let filled = kept + fill(reader, &mut bytes[kept..])?;
            bytes.truncate(filled);
            let last_line = memchr::memrchr2(b'\n', b'\r', &bytes).map_or(0, |end| end + 1);
            let most = MAX_RECORD.saturating_sub(bytes.len() - last_line) as u64;
            let is_whole = read_through_line_end(reader, most, |more| bytes.extend(more))?;
            Ok((!is_whole).then_some(last_line))
        };
        if let Some(line) = read().map_err(Error::io("read", self.slice.file.path()))? {
            return Err(self.error_at(start + line as u64, "it is longer than 128 MiB"));
        }
        let added = bytes.len() - kept;
        self.text = String::from_utf8(bytes).map_err(|error| {
            let at = start + error.utf8_error().valid_up_to() as u64;
            if let Decoded::Stream(_, Some(encoding)) = self.reader {
                return self.error_at(at, format!("it is not {} text", encoding.name()));
            }
            let advice = "name its encoding, as in `Input::new(path).encoding(\"latin1\")`";
            self.error_at(at, format!("it is not UTF-8 text at byte {at}; {advice}"))
        })?;
        self.offset += added as u64;
        self.task.metrics().input.bytes_read += added as i64;
        Ok(added > 0)
    }

    /// Makes an error that names the file, and the line that has the byte at `offset`.
    #[cold]
    pub(super) fn error_at(&self, offset: u64, problem: impl Display) -> Error {
        // A task does not know how many lines come before its slice, so they are counted now.
        let count_lines = || {
            let mut file = Decoded::open(&self.slice)?;
            let (mut line, mut passed) = (0u64, 0);
            while passed <= offset && !file.bytes().fill_buf()?.is_empty() {
                read_through_line_end(file.bytes(), offset - passed, |bytes| {
                    passed += bytes.len() as u64;
                })?;
                line += 1;
            }
            Ok(line.max(1))
        };
        let error = count_lines().map_or_else(
            |error| error,
            |line| invalid(format!("line {line}: {problem}")),
        );
        Error::io("read", self.slice.file.path())(error)
    }
}

/// A file's text.
enum Decoded {
    Plain(BufReader<CheckedFile>),
    /// It is compressed or in this other encoding, and so can only be read from its start.
    Stream(Box<dyn BufRead>, Option<&'static Encoding>),
}

impl Decoded {
    /// A file's first bytes say how it is compressed, whatever its name is.
    fn open(slice: &Slice) -> io::Result<Self> {
        fn stream(bytes: impl Read + 'static) -> Decoded {
            Decoded::Stream(Box::new(BufReader::new(bytes)), None)
        }
        let mut file = BufReader::new(slice.file.open()?);
        let mut text = match file.fill_buf()? {
            [0x1f, 0x8b, ..] => stream(flate2::bufread::MultiGzDecoder::new(file)),
            // The second form is a skippable frame, with which `pzstd` begins.
            [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => {
                stream(zstd::Decoder::with_buffer(file)?)
            }
            [b'B', b'Z', b'h', _, b'1', b'A', b'Y', ..] | [b'B', b'Z', b'h', _, 0x17, ..] => {
                stream(bzip2::bufread::MultiBzDecoder::new(file))
            }
            _ => Self::Plain(file),
        };
        let (named, start) = (slice.options.other_encoding(), text.bytes().fill_buf()?);
        refuse_other_formats(start, named.is_some())?;
        let encoding = match Encoding::for_bom(start) {
            Some((marked, _)) => Some(marked).filter(|marked| *marked != encoding_rs::UTF_8),
            None => named,
        };
        let Some(encoding) = encoding else {
            return Ok(text);
        };
        let bytes: Box<dyn BufRead> = match text {
            Self::Plain(file) => Box::new(file),
            Self::Stream(bytes, _) => bytes,
        };
        let text = BufReader::new(Transcoder::new(bytes, encoding));
        Ok(Self::Stream(Box::new(text), Some(encoding)))
    }

    fn bytes(&mut self) -> &mut dyn BufRead {
        match self {
            Self::Plain(file) => file,
            Self::Stream(bytes, _) => bytes,
        }
    }
}

/// Moves to the first line that starts at `from` or later, and returns its offset. It gives up at `end`.
fn seek_line(file: &mut BufReader<CheckedFile>, from: u64, end: u64) -> io::Result<u64> {
    let mut offset = file.seek(SeekFrom::Start(from - 1))?;
    read_through_line_end(file, end - offset, |skipped| offset += skipped.len() as u64)?;
    Ok(offset)
}

/// Moves past a byte order mark and so many lines, and returns how many bytes that was.
fn skip_start(reader: &mut dyn BufRead, lines: u32) -> io::Result<u64> {
    let mut skipped = 0;
    if reader.fill_buf()?.starts_with(BYTE_ORDER_MARK) {
        reader.consume(BYTE_ORDER_MARK.len());
        skipped += BYTE_ORDER_MARK.len() as u64;
    }
    for _ in 0..lines {
        if reader.fill_buf()?.is_empty() {
            break;
        }
        read_through_line_end(reader, u64::MAX, |bytes| skipped += bytes.len() as u64)?;
    }
    Ok(skipped)
}

/// Reads until the buffer is full or the input ends, and returns how much it has read.
fn fill(reader: &mut dyn BufRead, buffer: &mut [u8]) -> io::Result<usize> {
    let mut filled = 0;
    while filled < buffer.len() {
        match reader.read(&mut buffer[filled..])? {
            0 => break,
            read => filled += read,
        }
    }
    Ok(filled)
}

/// Passes what it reads to `take`, up to and including the next `\n`, `\r\n` or `\r`, or the end of
/// the file. It returns false if it gave up, after more than `most` bytes.
fn read_through_line_end(
    reader: &mut dyn BufRead,
    most: u64,
    mut take: impl FnMut(&[u8]),
) -> io::Result<bool> {
    let mut passed = 0;
    while passed <= most {
        let buffer = reader.fill_buf()?;
        let end = memchr::memchr2(b'\n', b'\r', buffer);
        let (length, ending) = (
            end.map_or(buffer.len(), |end| end + 1),
            end.map(|end| buffer[end]),
        );
        take(&buffer[..length]);
        reader.consume(length);
        if ending == Some(b'\r') && reader.fill_buf()?.starts_with(b"\n") {
            take(b"\n");
            reader.consume(1);
        }
        if ending.is_some() || length == 0 {
            return Ok(true);
        }
        passed += length as u64;
    }
    Ok(false)
}

/// Names the common formats that are not read, by the start of a file. UTF-16 without a byte order
/// mark would otherwise pass for UTF-8 with a zero after each letter.
fn refuse_other_formats(start: &[u8], has_named_encoding: bool) -> io::Result<()> {
    let problem = match start {
        [0xff, 0xfe, 0, 0, ..] | [0, 0, 0xfe, 0xff, ..] => "UTF-32 text; convert it to UTF-8 first",
        [0xff, 0xfe, ..] | [0xfe, 0xff, ..] => return Ok(()),
        [1..=255, 0, _, 0, ..] | [0, _, 0, 1..=255, ..] if !has_named_encoding => {
            "UTF-16 text without a byte order mark; name its encoding, utf-16le or utf-16be"
        }
        [0xfd, b'7', b'z', b'X', b'Z', ..] => "compressed with xz; decompress it first",
        [b'P', b'K', 3, 4, ..] => "a zip archive or a spreadsheet; unpack or export it first",
        [b'P', b'A', b'R', b'1', 0x15, ..] => "a Parquet file; read it with `parquet_file`",
        _ if start.get(257..263).is_some_and(|it| it == b"ustar\0")
            || start.get(257..265).is_some_and(|it| it == b"ustar  \0") =>
        {
            "a tar archive; unpack it first"
        }
        _ => return Ok(()),
    };
    Err(invalid(format!("it is {problem}")))
}

pub(super) fn invalid(problem: impl Display) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, problem.to_string())
}

/// Returns the length of the first line of `text`, without and with its ending.
#[inline]
pub(super) fn first_line(text: &str) -> (usize, usize) {
    let end = memchr::memchr2(b'\n', b'\r', text.as_bytes()).unwrap_or(text.len());
    let ending = match text.as_bytes()[end..] {
        [] => 0,
        [b'\r', b'\n', ..] => 2,
        _ => 1,
    };
    (end, end + ending)
}
