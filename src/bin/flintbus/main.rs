//! The `flintbus` command.

mod replay;

use std::io::{self, ErrorKind};
use std::process::ExitCode;

use clap::{Parser, Subcommand};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// A fast in-process event bus, and tools for Spark's event logs.
#[derive(Parser)]
#[command(
    version,
    after_help = "Exit status: 0 done, 1 failed, 2 wrong usage, 3 partial because a log is damaged."
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Posts a Spark event log through the bus and prints what happened in the application
    Replay(replay::Args),
}

type Error = Box<dyn std::error::Error>;

fn main() -> ExitCode {
    let cli = Cli::parse();
    tracing_subscriber::fmt()
        .with_writer(io::stderr)
        .with_max_level(tracing::Level::WARN)
        .without_time()
        .init();
    let result = match cli.command {
        Command::Replay(args) => replay::run(&args),
    };
    result.unwrap_or_else(|error| {
        // Whoever closed the pipe, such as `head`, has all that it wanted.
        if error
            .downcast_ref::<io::Error>()
            .is_some_and(|error| error.kind() == ErrorKind::BrokenPipe)
        {
            return ExitCode::SUCCESS;
        }
        eprintln!("error: {}", replay::printable(&error.to_string()));
        ExitCode::FAILURE
    })
}
