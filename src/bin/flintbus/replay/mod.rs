//! `flintbus replay`.

mod answers;
mod findings;
mod listing;
mod overview;
mod page;
mod playback;
mod progress;
mod select;
mod summary;
mod tasks;
mod text;
mod timeline;

use std::io::{self, BufRead, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use flintbus::eventlog::{EventLog, ReadOptions};
use tempfile::{NamedTempFile, TempPath};

use crate::Error;
use answers::Answer;
use playback::{Detail, Replay};
pub use text::printable;

const WRONG_USAGE: u8 = 2;
const PARTIAL: u8 = 3;

#[derive(clap::Args)]
pub struct Args {
    /// A log's file or directory, a directory of logs, a zip of them, or - for standard input
    log: PathBuf,
    /// Print the History Server's REST answer instead of the summary
    #[arg(long, value_name = "ANSWER")]
    json: Option<Answer>,
    /// Also write a report, as one page that works offline
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// Follow a running application until it ends, or until Ctrl-C
    #[arg(long, short)]
    follow: bool,
    /// Among many logs, take those of this application
    #[arg(long, value_name = "ID")]
    app: Option<String>,
    /// Among many logs, take this attempt
    #[arg(long, value_name = "ID")]
    attempt: Option<String>,
    /// Skip and report a longer line [default: 256MiB]
    #[arg(long, value_name = "SIZE", value_parser = |size: &str| parse_size::parse_size(size))]
    max_line: Option<u64>,
}

impl Args {
    fn read_options(&self) -> ReadOptions {
        let defaults = ReadOptions::default();
        let max_line = self
            .max_line
            .map(|bytes| bytes.try_into().unwrap_or(usize::MAX));
        ReadOptions {
            follow: self.follow,
            max_line_bytes: max_line.unwrap_or(defaults.max_line_bytes),
            ..defaults
        }
    }

    fn needs_one_log(&self) -> bool {
        self.follow
            || self.html.is_some()
            || self
                .json
                .is_some_and(|answer| answer != Answer::Application)
    }
}

pub fn run(args: &Args) -> Result<ExitCode, Error> {
    let options = args.read_options();
    let detail = if args.json.is_some() && args.html.is_none() {
        Detail::Status
    } else {
        Detail::Tasks
    };
    let mut out = BufWriter::with_capacity(1 << 16, io::stdout().lock());
    let is_stdin = args.log == Path::new("-");
    let archive = if is_stdin {
        save_piped_archive()?
    } else {
        None
    };
    let partial = if is_stdin && archive.is_none() {
        show(&Replay::of_stdin(&options, detail)?, args, &mut out)?
    } else {
        let logs = select::logs(
            archive.as_deref().unwrap_or(&args.log),
            args.app.as_deref(),
            args.attempt.as_deref(),
        )?;
        match &logs[..] {
            [log] => {
                refuse_to_overwrite(log, args.html.as_deref())?;
                show(&Replay::of_log(log, &options, detail)?, args, &mut out)?
            }
            _ if args.needs_one_log() => {
                let path = printable(&args.log.to_string_lossy());
                eprintln!(
                    "error: {path} holds {} logs: name one of them, or choose with --app and \
                     --attempt; without options they are listed",
                    logs.len()
                );
                return Ok(WRONG_USAGE.into());
            }
            _ => listing::write(&logs, &options, args.json.is_some(), &mut out)?,
        }
    };
    out.flush()?;
    Ok(if partial {
        PARTIAL.into()
    } else {
        ExitCode::SUCCESS
    })
}

/// A zip archive is read from its end, which takes a file.
fn save_piped_archive() -> io::Result<Option<TempPath>> {
    let mut input = io::stdin().lock();
    if !input.fill_buf()?.starts_with(b"PK") {
        return Ok(None);
    }
    let mut file = NamedTempFile::with_prefix("standard-input-")?;
    io::copy(&mut input, &mut file)?;
    Ok(Some(file.into_temp_path()))
}

/// Returns whether the result is partial.
fn show(replay: &Replay, args: &Args, out: &mut impl Write) -> Result<bool, Error> {
    if let Some(path) = &args.html {
        page::write(replay, path)
            .map_err(|error| format!("cannot write {}: {error}", path.display()))?;
    }
    match args.json {
        Some(answer) => {
            replay
                .notes()
                .iter()
                .for_each(|note| eprintln!("note: {note}"));
            answers::write(answer, replay, out)?;
        }
        None => summary::write(replay, out)?,
    }
    Ok(replay.is_partial())
}

fn refuse_to_overwrite(log: &EventLog, page: Option<&Path>) -> Result<(), Error> {
    match page.and_then(|page| page.canonicalize().ok()) {
        // The path of a log inside an archive goes through the archive's.
        Some(page)
            if log
                .path()
                .ancestors()
                .any(|path| path.canonicalize().is_ok_and(|path| path == page))
                && page.is_file() =>
        {
            Err(format!("--html would overwrite the log {}", page.display()).into())
        }
        _ => Ok(()),
    }
}
