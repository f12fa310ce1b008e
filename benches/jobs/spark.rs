//! Runs `SparkJobs.java`, in a new JVM for each case.

use std::env;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use crate::Case;

pub struct Spark {
    jars: PathBuf,
    scratch: PathBuf,
}

impl Spark {
    /// `None` unless `SPARK_HOME` is set.
    pub fn compile(scratch: &Path) -> Option<Self> {
        let jars = Path::new(&env::var_os("SPARK_HOME")?)
            .join("jars")
            .join("*");
        let source = concat!(env!("CARGO_MANIFEST_DIR"), "/benches/jobs/SparkJobs.java");
        let mut javac = Command::new("javac");
        javac
            .args(["-proc:none", "-nowarn", source, "-cp"])
            .arg(&jars)
            .arg("-d")
            .arg(scratch);
        assert!(javac.status().expect("a JDK").success());
        let quiet = "rootLogger.level=error\nrootLogger.appenderRef.a.ref=a\n\
                     appender.a.name=a\nappender.a.type=Console\nappender.a.target=SYSTEM_ERR\n";
        std::fs::write(scratch.join("log4j2.properties"), quiet).unwrap();
        Some(Self {
            jars,
            scratch: scratch.to_owned(),
        })
    }

    pub fn time(&self, case: Case, master: &str, text: &Path, expected: u64) -> Vec<f64> {
        let serializer = if case.shuffles { "Kryo" } else { "Java" };
        let mut java = Command::new("java");
        java.env("SPARK_LOCAL_IP", "127.0.0.1")
            .env("SPARK_SCALA_VERSION", "2.13")
            .stderr(Stdio::inherit());
        java.args(["-Xmx4g", "-cp"])
            .arg(env::join_paths([&self.scratch, &self.jars]).unwrap());
        for package in [
            "java.io",
            "java.lang",
            "java.lang.invoke",
            "java.net",
            "java.nio",
            "java.util",
            "java.util.concurrent",
            "sun.nio.ch",
        ] {
            java.arg(format!("--add-opens=java.base/{package}=ALL-UNNAMED"));
        }
        java.arg(format!(
            "-Dspark.serializer=org.apache.spark.serializer.{serializer}Serializer"
        ));
        java.arg(format!("-Dspark.master={master}"));
        java.arg(format!(
            "-Dspark.executor.extraClassPath={}",
            self.scratch.display()
        ));
        java.args([
            "SparkJobs",
            case.name,
            &(case.warm_ups + case.runs).to_string(),
            &expected.to_string(),
        ])
        .arg(text);
        if case.name == "first" {
            return case.time_first_line(&mut java);
        }
        let output = java.output().unwrap();
        assert!(output.status.success());
        let lines = String::from_utf8(output.stdout).unwrap();
        lines
            .lines()
            .skip(case.warm_ups)
            .map(|seconds| seconds.parse().unwrap())
            .collect()
    }
}
