#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| spot_expander::unstable::fuzz_request(input));
