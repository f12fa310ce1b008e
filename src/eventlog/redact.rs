//! Hides secrets in settings.

use regex::Regex;
use serde_json::value::RawValue;

use crate::events::{Properties, SparkEvent};

const DEFAULT_PATTERN: &str = "(?i)secret|password|token|access[.]?key";
const REDACTED: &str = "*********(redacted)";

/// Hides the value of each setting whose key or value matches a pattern, as Spark does.
#[derive(Clone, Debug)]
pub struct Redactor(Regex);

impl Default for Redactor {
    /// Uses Spark's default pattern, `(?i)secret|password|token|access[.]?key`.
    fn default() -> Self {
        Self::new(DEFAULT_PATTERN).expect("the default pattern is valid")
    }
}

impl Redactor {
    /// Uses a value of `spark.redaction.regex`. Look-around and back-references are not supported.
    pub fn new(pattern: &str) -> Result<Self, regex::Error> {
        Regex::new(pattern).map(Self)
    }

    /// The value as it may be shown.
    pub fn redact<'a>(&self, key: &str, value: &'a str) -> &'a str {
        if self.0.is_match(key) || self.0.is_match(value) {
            REDACTED
        } else {
            value
        }
    }

    /// Takes the secrets out of an event's JSON, and leaves the rest of it as it is.
    pub(super) fn redact_line(
        &self,
        event: &SparkEvent,
        line: &mut Vec<u8>,
    ) -> serde_json::Result<()> {
        for (section, settings) in sections(event) {
            if settings
                .iter()
                .all(|(key, value)| self.redact(key, value) == value)
            {
                continue;
            }
            let redacted = settings
                .iter()
                .map(|(key, value)| (key, self.redact(key, value)));
            let redacted = serde_json::to_vec(&Properties::from_iter(redacted))?;
            let fields: foldhash::HashMap<String, &RawValue> = serde_json::from_slice(line)?;
            if let Some(old) = fields.get(section).map(|old| old.get()) {
                let start = old.as_ptr().addr() - line.as_ptr().addr();
                let end = start + old.len();
                line.splice(start..end, redacted);
            }
        }
        Ok(())
    }
}

/// The settings in an event, with the key that holds them.
fn sections(event: &SparkEvent) -> Vec<(&'static str, &Properties)> {
    match event {
        SparkEvent::JobStart(start) => vec![("Properties", &start.properties)],
        SparkEvent::StageSubmitted(submitted) => vec![("Properties", &submitted.properties)],
        SparkEvent::EnvironmentUpdate(environment) => vec![
            ("JVM Information", &environment.jvm_information),
            ("Spark Properties", &environment.spark_properties),
            ("Hadoop Properties", &environment.hadoop_properties),
            ("System Properties", &environment.system_properties),
            ("Metrics Properties", &environment.metrics_properties),
        ],
        _ => Vec::new(),
    }
}
