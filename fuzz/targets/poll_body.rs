#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| paddock::fuzz::poll_body(input));
