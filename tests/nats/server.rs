//! A real `nats-server` on loopback, which a test can kill and start again.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Child, Command, Stdio};

use tempfile::TempDir;

pub struct Server {
    process: Child,
    directory: TempDir,
    port: u16,
}

impl Server {
    /// `config` is added to the server's configuration file.
    pub fn start(config: &str) -> Self {
        let directory = TempDir::new().unwrap();
        let (process, port) = launch(directory.path(), config, "-1");
        Self {
            process,
            directory,
            port,
        }
    }

    pub fn address(&self) -> String {
        format!("127.0.0.1:{}", self.port)
    }

    /// Gives it no chance to tidy up.
    pub fn kill(&mut self) {
        self.process.kill().unwrap();
        self.process.wait().unwrap();
    }

    pub fn restart(&mut self, config: &str) {
        self.kill();
        (self.process, _) = launch(self.directory.path(), config, &self.port.to_string());
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.kill();
    }
}

fn launch(directory: &Path, config: &str, port: &str) -> (Child, u16) {
    std::fs::write(directory.join("server.conf"), config).unwrap();
    let mut process = Command::new("nats-server")
        .args([
            "-c",
            "server.conf",
            "-js",
            "-sd",
            ".",
            "-a",
            "127.0.0.1",
            "-p",
            port,
        ])
        .current_dir(directory)
        .stderr(Stdio::piped())
        .spawn()
        .expect("nats-server is on PATH");
    let mut log = BufReader::new(process.stderr.take().unwrap())
        .lines()
        .map_while(Result::ok);
    let port = log.find_map(|line| {
        line.split_once("client connections on 127.0.0.1:")?
            .1
            .parse()
            .ok()
    });
    // The server would stall on a full pipe.
    std::thread::spawn(move || log.count());
    (process, port.expect("nats-server starts"))
}
