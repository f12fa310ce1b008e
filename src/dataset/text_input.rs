//! Reading text files, split by bytes. A line belongs to the split in which it starts.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;

use super::node::Step;
use super::text_output::UNFINISHED;
use super::{Dataset, Plan};
use crate::env::source;
use crate::env::task_context::TaskContext;
use crate::env::{Error, Result};

/// Input is not split more finely than this just to keep cores busy.
const LEAST_SPLIT: u64 = 1 << 20;
const MAX_LINE: u64 = 128 << 20;
const READ_BUFFER: usize = 64 << 10;

impl Plan {
    /// The lines of a UTF-8 file, of the files in a directory, or of all that a glob matches.
    ///
    /// Files come in the order of their names. In a directory or among a glob's matches, names that
    /// begin with `.` or `_` are left out. Lines lose their `\n` or `\r\n`, and a file its byte
    /// order mark. A partition has at most `spark.files.maxPartitionBytes`.
    #[track_caller]
    pub fn text_file(&self, path: impl AsRef<Path>) -> Result<Dataset<String>> {
        let files = list(path.as_ref())?;
        let total: u64 = files.iter().map(|file| file.length).sum();
        let for_each_core = u64::from(self.default_parallelism()).min(total / LEAST_SPLIT);
        let partitions = total
            .div_ceil(self.services.max_partition_bytes)
            .max(for_each_core)
            .max(1);
        let splits = split(files, total.div_ceil(partitions));
        Ok(
            Step::new(&self.services, "text_file", splits.len() as u32).build(
                move |task, partition| {
                    let (task, mut slices) = (
                        Rc::clone(task),
                        splits[partition as usize].clone().into_iter(),
                    );
                    let mut lines: Option<Lines> = None;
                    Ok(source::from_fn(move || {
                        loop {
                            if let Some(line) =
                                lines.as_mut().map(Lines::next).transpose()?.flatten()
                            {
                                return Ok(Some(line));
                            }
                            let Some(slice) = slices.next() else {
                                return Ok(None);
                            };
                            lines = Some(Lines::open(&task, slice)?);
                        }
                    }))
                },
            ),
        )
    }
}

struct InputFile {
    path: PathBuf,
    length: u64,
}

fn is_hidden(path: &Path) -> bool {
    path.file_name()
        .is_some_and(|name| matches!(name.as_encoded_bytes().first(), Some(b'.' | b'_')))
}

fn list(input: &Path) -> Result<Vec<InputFile>> {
    let mut files = Vec::new();
    for path in expand(input)? {
        if !path.is_dir() {
            files.push(input_file(&path)?);
            continue;
        }
        if path.join(UNFINISHED).exists() {
            return Err(Error::Usage(format!(
                "{} is the output of a job that has not finished",
                path.display()
            )));
        }
        let entries = fs::read_dir(&path)
            .and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
        let mut entries: Vec<PathBuf> = entries.map_err(Error::io("list", &path))?;
        entries.sort();
        for entry in entries.iter().filter(|entry| !is_hidden(entry)) {
            files.push(input_file(entry)?);
        }
    }
    Ok(files)
}

/// A path that exists stands for itself, even if it looks like a glob.
fn expand(input: &Path) -> Result<Vec<PathBuf>> {
    let Some(pattern) = input
        .to_str()
        .filter(|text| text.contains(['*', '?', '[']) && !input.exists())
    else {
        return Ok(vec![input.to_owned()]);
    };
    let problem = |problem: &dyn std::fmt::Display| {
        Error::Usage(format!("cannot expand {pattern}: {problem}"))
    };
    let matches = glob::glob(pattern).map_err(|error| problem(&error))?;
    let mut paths = matches
        .collect::<Result<Vec<_>, _>>()
        .map_err(|error| problem(&error))?;
    paths.retain(|path| !is_hidden(path));
    if paths.is_empty() {
        Err(problem(&"no file matches"))
    } else {
        Ok(paths)
    }
}

fn input_file(path: &Path) -> Result<InputFile> {
    let metadata = fs::metadata(path).map_err(Error::io("read", path))?;
    if !metadata.is_file() {
        let why = if metadata.is_dir() {
            "a directory inside the input: name it with a glob"
        } else {
            "not a regular file"
        };
        return Err(Error::Usage(format!("{} is {why}", path.display())));
    }
    Ok(InputFile {
        path: std::path::absolute(path).map_err(Error::io("read", path))?,
        length: metadata.len(),
    })
}

#[derive(Clone)]
struct Slice {
    file: Arc<InputFile>,
    start: u64,
    end: u64,
}

/// Cuts the files, taken end to end, every `size` bytes. Small files share a split.
fn split(files: Vec<InputFile>, size: u64) -> Vec<Vec<Slice>> {
    let (mut splits, mut room) = (vec![Vec::new()], size);
    for file in files.into_iter().map(Arc::new) {
        let mut start = 0;
        while start < file.length {
            if room == 0 {
                splits.push(Vec::new());
                room = size;
            }
            let end = file.length.min(start + room);
            let last = splits.len() - 1;
            splits[last].push(Slice {
                file: Arc::clone(&file),
                start,
                end,
            });
            room -= end - start;
            start = end;
        }
    }
    splits
}

struct Lines {
    task: Rc<TaskContext>,
    slice: Slice,
    reader: BufReader<File>,
    /// Where the next line starts.
    offset: u64,
    line: Vec<u8>,
}

impl Lines {
    fn open(task: &Rc<TaskContext>, slice: Slice) -> Result<Self> {
        let open = || {
            let mut reader = BufReader::with_capacity(READ_BUFFER, File::open(&slice.file.path)?);
            let Some(before) = slice.start.checked_sub(1) else {
                return Ok((reader, 0));
            };
            reader.seek(SeekFrom::Start(before))?;
            let skipped = reader.by_ref().take(slice.end - before).skip_until(b'\n')?;
            Ok((reader, before + skipped as u64))
        };
        let (reader, offset) = open().map_err(Error::io("read", &slice.file.path))?;
        Ok(Self {
            task: Rc::clone(task),
            slice,
            reader,
            offset,
            line: Vec::new(),
        })
    }

    fn next(&mut self) -> Result<Option<String>> {
        if self.offset >= self.slice.end {
            return Ok(None);
        }
        self.read_line()
            .map_err(Error::io("read", &self.slice.file.path))
    }

    fn read_line(&mut self) -> io::Result<Option<String>> {
        let start = self.offset;
        let bad_line = |what| {
            io::Error::new(
                io::ErrorKind::InvalidData,
                format!("the line at byte {start} {what}"),
            )
        };
        self.line.clear();
        // What was appended since the file was listed is left out, so that a retry reads the same.
        let most = (self.slice.file.length - start).min(MAX_LINE + 1);
        let length = self
            .reader
            .by_ref()
            .take(most)
            .read_until(b'\n', &mut self.line)? as u64;
        if length > MAX_LINE {
            return Err(bad_line("is longer than 128 MiB"));
        }
        let line = match self.line.strip_suffix(b"\n") {
            Some(line) => line.strip_suffix(b"\r").unwrap_or(line),
            None if length == most => &self.line,
            None => {
                return Err(bad_line(
                    "is cut short: the file has shrunk since it was listed",
                ));
            }
        };
        let line = str::from_utf8(line).map_err(|_| bad_line("is not UTF-8 text"))?;
        self.offset += length;
        let line = if start == 0 {
            line.trim_start_matches('\u{feff}')
        } else {
            line
        };
        if line.is_empty() && !self.line.ends_with(b"\n") {
            // The file has a byte order mark and nothing else.
            return Ok(None);
        }
        let input = &mut self.task.metrics().input;
        input.bytes_read += length as i64;
        input.records_read += 1;
        Ok(Some(line.to_owned()))
    }
}
