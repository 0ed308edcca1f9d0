//! Valid programs over every op, against the reference interpreter.
#![no_main]

#[path = "../../crates/sampan/tests/sampan/graphs/compare.rs"]
mod compare;
#[path = "../../crates/sampan/tests/sampan/graphs/generate.rs"]
mod generate;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let (program, inputs) = generate::generate(bytes);
    compare::compare(&program, &inputs, &Default::default());
});
