//! Spark's History Server, from `SPARK_HOME`, on loopback.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

pub struct Server {
    process: Child,
    port: u16,
}

impl Server {
    pub fn start(logs: &Path) -> Self {
        let home = PathBuf::from(std::env::var_os("SPARK_HOME").expect("SPARK_HOME is set"));
        let port = TcpListener::bind("127.0.0.1:0")
            .unwrap()
            .local_addr()
            .unwrap()
            .port();
        let process = Command::new("java")
            .args(["-Xmx1g", "-XX:TieredStopAtLevel=1", "-cp"])
            .arg(home.join("jars/*"))
            .arg(format!(
                "-Dspark.history.fs.logDirectory={}",
                logs.display()
            ))
            .arg(format!("-Dspark.history.ui.port={port}"))
            .arg("org.apache.spark.deploy.history.HistoryServer")
            .env("SPARK_LOCAL_IP", "127.0.0.1")
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        Self { process, port }
    }

    fn try_get(&self, path: &str) -> Option<Vec<u8>> {
        let mut connection = TcpStream::connect(("127.0.0.1", self.port)).ok()?;
        write!(
            connection,
            "GET /api/v1/applications/{path} HTTP/1.0\r\n\r\n"
        )
        .ok()?;
        let mut response = Vec::new();
        connection.read_to_end(&mut response).ok()?;
        let body = response.split_off(memchr::memmem::find(&response, b"\r\n\r\n")? + 4);
        response.starts_with(b"HTTP/1.1 200").then_some(body)
    }

    /// The answer at `/api/v1/applications/PATH`, once the server has started and has one.
    pub fn get(&mut self, path: &str) -> Vec<u8> {
        let deadline = Instant::now() + Duration::from_secs(400);
        loop {
            if let Some(body) = self.try_get(path) {
                return body;
            }
            assert!(
                self.process.try_wait().unwrap().is_none() && Instant::now() < deadline,
                "no answer for {path}"
            );
            std::thread::sleep(Duration::from_millis(200));
        }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }
}
