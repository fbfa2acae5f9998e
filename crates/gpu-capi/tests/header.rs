//! Checks that the committed header matches the one that cbindgen generates from the sources.

#[test]
fn the_header_is_up_to_date() {
    let config = cbindgen::Config::from_file("cbindgen.toml").unwrap();
    let mut generated = Vec::new();
    cbindgen::Builder::new()
        .with_config(config)
        .with_src("src/lib.rs")
        .with_trailer(include_str!("../src/vendor_runtime.h").trim_end())
        .generate()
        .unwrap()
        .write(&mut generated);
    if std::env::var_os("UPDATE_HEADER").is_some() {
        std::fs::write("include/gpu_runtime.h", &generated).unwrap();
    }
    let saved = std::fs::read_to_string("include/gpu_runtime.h").unwrap();
    assert!(
        saved.lines().eq(String::from_utf8(generated).unwrap().lines()),
        "run this test with UPDATE_HEADER=1"
    );
}
