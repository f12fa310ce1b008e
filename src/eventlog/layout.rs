//! Which files make up which log.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::entry::{self, Entry};
use super::names::{self, IN_PROGRESS, MARKER, ROLLING_DIRECTORY};
use super::parts::Parts;
use super::{LogReader, ReadHandle, ReadOptions};

/// Why no log could be found.
#[derive(Debug, thiserror::Error)]
pub enum FindError {
    /// The path is missing or cannot be read.
    #[error("cannot open {}: {source}", path.display())]
    Io {
        /// The path.
        path: PathBuf,
        /// The system's error.
        source: io::Error,
    },
    /// The directory or archive has nothing that could be a log.
    #[error("{} holds no Spark event log", .0.display())]
    NoLog(PathBuf),
}

/// The files of one attempt of an application.
#[derive(Clone, Debug)]
pub struct EventLog {
    pub(super) path: PathBuf,
    /// In reading order.
    pub(super) parts: Vec<Part>,
    pub(super) rolling: bool,
    pub(super) in_progress: bool,
    pub(super) archived: bool,
}

#[derive(Clone, Debug)]
pub(super) struct Part {
    pub(super) file: Entry,
    /// From 1.
    pub(super) number: u64,
    /// It stands for all the parts up to it.
    pub(super) compact: bool,
}

impl EventLog {
    /// The logs at `path`, in the order of their names; never none.
    ///
    /// `path` is a log's file, a rolling or Databricks log's directory, a directory of such logs,
    /// or a zip archive of any of these. Only names are looked at, so a file may yet turn out to
    /// be something else.
    pub fn find(path: impl AsRef<Path>) -> Result<Vec<Self>, FindError> {
        let path = path.as_ref();
        let mut logs = Self::search(path).map_err(|source| FindError::Io {
            path: path.into(),
            source,
        })?;
        logs.sort_by(|a, b| a.path.cmp(&b.path));
        if logs.is_empty() {
            Err(FindError::NoLog(path.into()))
        } else {
            Ok(logs)
        }
    }

    /// The log's file or directory. Inside an archive, that follows the archive's own path.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The last part of [`Self::path`].
    pub fn name(&self) -> String {
        self.path
            .file_name()
            .unwrap_or(self.path.as_os_str())
            .to_string_lossy()
            .into_owned()
    }

    /// Whether its name says that the application is running, or was killed.
    pub fn is_in_progress(&self) -> bool {
        self.in_progress
    }

    /// The bytes that reading it takes from the disk.
    pub fn size(&self) -> u64 {
        self.parts
            .iter()
            .fold(0, |sum, part| sum.saturating_add(part.file.size))
    }

    /// When its last file was last written.
    pub fn modified(&self) -> Option<SystemTime> {
        self.parts.last()?.file.modified
    }

    /// Starts to read it. This fails only if no thread can be started.
    pub fn read(&self, options: &ReadOptions) -> io::Result<LogReader> {
        let handle = ReadHandle::default();
        LogReader::start(
            Parts::of_log(self.clone(), options.follow, handle.clone()),
            options,
            handle,
        )
    }

    /// The same log as it is now: a running application adds files, and renames one as it ends.
    pub fn refreshed(&self) -> Self {
        let now = match &self.parts[..] {
            _ if self.archived || !self.in_progress => None,
            [only] if !self.rolling => {
                let renamed = only.file.finished_path().filter(|_| !self.path.exists());
                Some(Self::single(Entry::on_disk(
                    renamed.unwrap_or_else(|| self.path.clone()),
                )))
            }
            // A directory that is gone will get no more events.
            _ => entry::list(&self.path)
                .ok()
                .and_then(|(files, _)| Self::rolling(&self.path, &files))
                .or_else(|| {
                    Some(Self {
                        in_progress: false,
                        ..self.clone()
                    })
                }),
        };
        now.unwrap_or_else(|| self.clone())
    }

    fn search(path: &Path) -> io::Result<Vec<Self>> {
        let kind = path.metadata()?.file_type();
        if kind.is_dir() {
            let (files, subdirectories) = entry::list(path)?;
            let mut logs = Self::among(path, files);
            for directory in subdirectories {
                match entry::list(&directory) {
                    Ok((files, _)) => logs.extend(Self::spanning(&directory, &files)),
                    // Reading it as a file reports that it cannot be read.
                    Err(_) => logs.push(Self::single(Entry::on_disk(directory))),
                }
            }
            Ok(logs)
        } else if kind.is_file() && entry::is_zip(path)? {
            let mut directories = BTreeMap::<PathBuf, Vec<Entry>>::new();
            for file in entry::list_zip(path)? {
                directories
                    .entry(file.path.parent().unwrap_or(path).into())
                    .or_default()
                    .push(file);
            }
            Ok(directories
                .into_iter()
                .flat_map(|(path, files)| Self::among(&path, files))
                .collect())
        } else {
            Ok(vec![Self::single(Entry::on_disk(path.into()))])
        }
    }

    /// The logs that the files of one directory make.
    fn among(directory: &Path, files: Vec<Entry>) -> Vec<Self> {
        let spanning = Self::spanning(directory, &files);
        let holds_nothing_else = spanning
            .as_ref()
            .is_some_and(|log| log.name().starts_with(ROLLING_DIRECTORY));
        let stands_alone =
            |file: &Entry| !holds_nothing_else && !names::belongs_to_directory(&file.name());
        files
            .into_iter()
            .filter(stands_alone)
            .map(Self::single)
            .chain(spanning)
            .collect()
    }

    fn spanning(directory: &Path, files: &[Entry]) -> Option<Self> {
        Self::rolling(directory, files).or_else(|| Self::databricks(directory, files))
    }

    fn single(file: Entry) -> Self {
        Self {
            path: file.path.clone(),
            rolling: false,
            in_progress: file.name().ends_with(IN_PROGRESS),
            archived: file.is_archived(),
            parts: vec![Part {
                file,
                number: 1,
                compact: false,
            }],
        }
    }

    fn rolling(directory: &Path, files: &[Entry]) -> Option<Self> {
        let markers = Vec::from_iter(
            files
                .iter()
                .map(Entry::name)
                .filter(|name| name.starts_with(MARKER)),
        );
        let mut parts = Vec::from_iter(files.iter().filter_map(|file| {
            let (number, compact) = names::part(&file.name())?;
            Some(Part {
                file: file.clone(),
                number,
                compact,
            })
        }));
        if parts.is_empty() && markers.is_empty() {
            return None;
        }
        parts.sort_by_key(|part| (part.number, part.compact, part.file.path.clone()));
        parts.drain(..parts.iter().rposition(|part| part.compact).unwrap_or(0));
        // A part may lie beside its own decompressed copy.
        parts.dedup_by_key(|part| part.number);
        Some(Self {
            path: directory.into(),
            parts,
            rolling: true,
            in_progress: !markers.is_empty()
                && markers.iter().all(|name| name.ends_with(IN_PROGRESS)),
            archived: files.iter().any(Entry::is_archived),
        })
    }

    fn databricks(directory: &Path, files: &[Entry]) -> Option<Self> {
        let names = Vec::from_iter(files.iter().map(Entry::name));
        let ordered = names
            .iter()
            .zip(files)
            .filter_map(|(name, file)| Some((names::databricks_order(name)?, file)));
        let parts = BTreeMap::from_iter(ordered).into_values().zip(1..);
        let parts = Vec::from_iter(parts.map(|(file, number)| Part {
            file: file.clone(),
            number,
            compact: false,
        }));
        Some(Self {
            path: directory.into(),
            rolling: false,
            in_progress: false,
            archived: parts.first()?.file.is_archived(),
            parts,
        })
    }
}
