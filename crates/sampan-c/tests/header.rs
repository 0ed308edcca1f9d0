//! Checks that the header matches the source. `UPDATE_HEADER=1` rewrites it.

use std::path::Path;
use std::{env, fs};

#[test]
fn header_is_up_to_date() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let config = cbindgen::Config::from_file(root.join("cbindgen.toml")).unwrap();
    let bindings = cbindgen::Builder::new()
        .with_config(config)
        .with_src(root.join("src/lib.rs"))
        .generate()
        .unwrap();
    let mut header = Vec::new();
    bindings.write(&mut header);
    // Paddle's signatures have no const handles.
    let header = String::from_utf8(header)
        .unwrap()
        .replace("const struct PD_", "struct PD_");
    let path = root.join("include/pd_inference_api.h");
    if env::var_os("UPDATE_HEADER").is_some() {
        fs::write(&path, &header).unwrap();
    }
    assert!(
        fs::read_to_string(path).unwrap() == header,
        "run this test with UPDATE_HEADER=1"
    );
}
