//! Any bytes after any codec's magic are read to their end, without a panic.

#![no_main]

use std::io::Cursor;
use std::num::NonZero;

use flintbus::eventlog::{LogReader, ReadOptions};

const STARTS: [&[u8]; 6] = [
    b"",
    b"LZ4Block",
    b"ZV",
    b"\x82SNAPPY\0\0\0\0\x01\0\0\0\x01",
    b"\x28\xb5\x2f\xfd",
    b"\x1f\x8b\x08\0\0\0\0\0\0\0",
];

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((&choice, rest)) = input.split_first() else {
        return;
    };
    let file = [STARTS[usize::from(choice) % STARTS.len()], rest].concat();
    let options = ReadOptions {
        max_line_bytes: 1 << 16,
        follow: choice >= 128,
        threads: NonZero::<usize>::MIN,
    };
    let reader = LogReader::from_stream("input", Cursor::new(file), &options).unwrap();
    for record in reader.flatten() {
        assert!(record.json().starts_with('{') && record.json().len() <= options.max_line_bytes);
    }
});
