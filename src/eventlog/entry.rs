//! Files and directories, on disk or inside a zip archive.

use std::fs::{self, File};
use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use flate2::CrcReader;
use flate2::read::DeflateDecoder;
use zip::{CompressionMethod, ZipArchive};

use super::codec::Input;
use super::names::IN_PROGRESS;

pub(super) const ZIP_MAGIC: &[u8] = b"PK\x03\x04";

/// One file.
#[derive(Clone, Debug)]
pub(super) struct Entry {
    /// For a member of an archive, the archive's path followed by the member's.
    pub(super) path: PathBuf,
    pub(super) size: u64,
    pub(super) modified: Option<SystemTime>,
    member: Option<Member>,
}

#[derive(Clone, Debug)]
struct Member {
    archive: PathBuf,
    start: u64,
    deflated: bool,
    crc: u32,
}

impl Entry {
    pub(super) fn on_disk(path: PathBuf) -> Self {
        // A file that cannot be looked at is reported when it is read.
        let metadata = fs::metadata(&path).ok();
        let size = metadata.as_ref().map_or(0, fs::Metadata::len);
        let modified = metadata.and_then(|metadata| metadata.modified().ok());
        Self {
            path,
            size,
            modified,
            member: None,
        }
    }

    pub(super) fn name(&self) -> String {
        self.path
            .file_name()
            .unwrap_or_default()
            .to_string_lossy()
            .into_owned()
    }

    pub(super) fn is_archived(&self) -> bool {
        self.member.is_some()
    }

    /// Where the file is once its application has ended.
    pub(super) fn finished_path(&self) -> Option<PathBuf> {
        Some(
            self.path
                .with_file_name(self.name().strip_suffix(IN_PROGRESS)?),
        )
    }

    /// Opens the file. `watch` wraps the bytes as they are stored, of which there are `size`.
    pub(super) fn open(&self, watch: impl FnOnce(Input) -> Input) -> io::Result<Input> {
        let Some(member) = &self.member else {
            let renamed = self.finished_path().filter(|_| !self.path.exists());
            return Ok(watch(Box::new(File::open(
                renamed.as_ref().unwrap_or(&self.path),
            )?)));
        };
        let mut archive = File::open(&member.archive)?;
        archive.seek(SeekFrom::Start(member.start))?;
        let stored = watch(Box::new(archive.take(self.size)));
        let content = if member.deflated {
            Box::new(DeflateDecoder::new(stored))
        } else {
            stored
        };
        Ok(Box::new(Checked {
            content: CrcReader::new(content),
            crc: member.crc,
        }))
    }
}

/// The zip crate's own reader borrows its archive, and so cannot move between reading threads.
struct Checked {
    content: CrcReader<Input>,
    crc: u32,
}

impl Read for Checked {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.content.read(buffer)?;
        if count == 0 && !buffer.is_empty() && self.content.crc().sum() != self.crc {
            return Err(io::Error::new(
                io::ErrorKind::InvalidData,
                "the zip checksum is wrong",
            ));
        }
        Ok(count)
    }
}

/// A directory's files and subdirectories, less the hidden ones, such as Hadoop's checksums.
pub(super) fn list(directory: &Path) -> io::Result<(Vec<Entry>, Vec<PathBuf>)> {
    let (mut files, mut subdirectories) = (Vec::new(), Vec::new());
    for item in fs::read_dir(directory)? {
        let path = item?.path();
        if path.is_dir() {
            subdirectories.push(path);
        } else if path.is_file() || !path.exists() {
            files.push(Entry::on_disk(path));
        }
    }
    files.retain(|file| !is_hidden(&file.path));
    subdirectories.retain(|path| !is_hidden(path));
    Ok((files, subdirectories))
}

pub(super) fn is_zip(path: &Path) -> io::Result<bool> {
    let mut head = Vec::new();
    File::open(path)?
        .take(ZIP_MAGIC.len() as u64)
        .read_to_end(&mut head)?;
    Ok(head == ZIP_MAGIC)
}

/// An archive's files, less the hidden ones.
pub(super) fn list_zip(path: &Path) -> io::Result<Vec<Entry>> {
    let modified = fs::metadata(path)?.modified().ok();
    let mut archive = ZipArchive::new(BufReader::new(File::open(path)?)).map_err(|error| {
        io::Error::other(format!(
            "the zip archive is cut off, or its index is damaged ({error})"
        ))
    })?;
    let mut files = Vec::new();
    for index in 0..archive.len() {
        let file = archive.by_index_raw(index)?;
        let name = file.name()?.replace('\\', "/");
        if file.is_dir() || is_hidden(Path::new(&name)) {
            continue;
        }
        let deflated = file.compression() == CompressionMethod::DEFLATE;
        let readable =
            !file.encrypted() && (deflated || file.compression() == CompressionMethod::STORE);
        let Some(start) = file.data_start().filter(|_| readable) else {
            return Err(io::Error::other(format!(
                "{name} is encrypted or not deflated: unzip it first"
            )));
        };
        files.push(Entry {
            path: path.join(name.trim_start_matches('/')),
            size: file.compressed_size(),
            modified,
            member: Some(Member {
                archive: path.to_owned(),
                start,
                deflated,
                crc: file.crc32(),
            }),
        });
    }
    Ok(files)
}

fn is_hidden(path: &Path) -> bool {
    path.file_name()
        .is_some_and(|name| name.as_encoded_bytes().starts_with(b"."))
}
