//! Master URLs.

use std::num::NonZeroU32;
use std::str::FromStr;

/// Where tasks run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Master {
    /// On threads of this process.
    Local { cores: u32, task_attempts: u32 },
}

const MAX_THREADS: u32 = 4096;

impl FromStr for Master {
    type Err = String;

    fn from_str(url: &str) -> Result<Self, String> {
        parse_local(url).ok_or_else(|| {
            format!(
                "local, local[N], local[*], local[N,F] or local[*,F], \
                 for N threads (1 to {MAX_THREADS}) and F attempts at each task (1 or more)"
            )
        })
    }
}

fn parse_local(url: &str) -> Option<Master> {
    let inside = match url.strip_prefix("local")? {
        "" => "1",
        brackets => brackets.strip_prefix('[')?.strip_suffix(']')?,
    };
    let (cores, attempts) = inside.split_once(',').unwrap_or((inside, "1"));
    let positive = |text: &str| text.parse().ok().map(NonZeroU32::get);
    let cores = match cores.trim() {
        "*" => std::thread::available_parallelism().map_or(1, |cores| cores.get() as u32),
        number => positive(number).filter(|&cores| cores <= MAX_THREADS)?,
    };
    Some(Master::Local {
        cores,
        task_attempts: positive(attempts.trim())?,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn local_urls_give_cores_and_attempts() {
        let all = std::thread::available_parallelism().unwrap().get() as u32;
        for (url, cores, task_attempts) in [
            ("local", 1, 1),
            ("local[5]", 5, 1),
            ("local[*]", all, 1),
            ("local[4, 2]", 4, 2),
            ("local[* ,2]", all, 2),
        ] {
            assert_eq!(
                url.parse(),
                Ok(Master::Local {
                    cores,
                    task_attempts
                }),
                "{url}"
            );
        }
    }

    #[test]
    fn other_urls_are_refused() {
        for url in [
            "",
            "local[0]",
            "local[2,0]",
            "local[2*]",
            "local[2*,4]",
            "local[2",
            "localhost:1234",
            "local[9999]",
        ] {
            assert!(url.parse::<Master>().is_err(), "{url}");
        }
    }
}
