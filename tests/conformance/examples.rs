//! The examples other than `histogram`, run as a user runs them.

use gpu_tests::{Case, Skip, Target, cases, command, sibling_binary};

use crate::models::write_tensors;
use crate::noise;

/// Runs an example. Returns its standard output if it succeeds, and otherwise its standard error.
fn run(target: &Target, example: &str, args: &[&str]) -> Result<String, String> {
    let program = sibling_binary(&format!("{example}-under-test"));
    let output =
        command(&program).env("GPU_RUNTIME_DEVICE", target.selector).args(args).output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    if output.status.success() { Ok(text(output.stdout)) } else { Err(text(output.stderr)) }
}

fn assert_succeeds(target: &Target, example: &str) {
    assert!(run(target, example, &[]).unwrap().contains(" match "));
}

pub const CASES: &[Case] = cases![
    brick_stencil,
    bignum_axpy,
    load_weights_saves_what_it_loads_and_names_a_bad_file,
    mandelbrot_area_gives_irvings_values,
];

fn brick_stencil(target: &Target) -> Result<(), Skip> {
    if !target.open().info().has_addresses() {
        return Err(Skip("the device has no addresses"));
    }
    assert_succeeds(target, "brick_stencil");
    Ok(())
}

fn bignum_axpy(target: &Target) {
    assert_succeeds(target, "bignum_axpy");
}

fn load_weights_saves_what_it_loads_and_names_a_bad_file(target: &Target) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("my model.safetensors");
    let saved = folder.path().join("saved");
    write_tensors(&path, &[("empty", &[]), ("odd", &[1, 2, 3]), ("größe", &noise(20_002, 1))]);
    let whole = std::fs::read(&path).unwrap();
    let load = || {
        run(
            target,
            "load_weights",
            &[folder.path().to_str().unwrap(), "--save", saved.to_str().unwrap()],
        )
    };
    assert!(load().unwrap().starts_with("loaded 3 tensors, 19.54 KiB, onto "));
    for len in [0, 7, 50, whole.len() - 1] {
        std::fs::write(&path, &whole[..len]).unwrap();
        assert!(load().unwrap_err().contains("my model.safetensors is cut short"));
    }
    assert!(std::fs::read(&saved).unwrap() == whole);
    assert!(run(target, "load_weights", &["absent"]).unwrap_err().contains("absent"));
}

fn mandelbrot_area_gives_irvings_values(target: &Target) {
    let published = [
        ("4", 230_892_215_747_356_494_i64),
        ("10", 189_594_307_580_331_941),
        ("16", 175_337_577_235_692_630),
    ];
    let is_gpu = target.open().info().kind() == gpu_runtime::DeviceKind::Gpu;
    let affordable = if is_gpu {
        3
    } else if target.is_simulated() {
        1
    } else {
        2
    };
    for (k, expected) in &published[..affordable] {
        let out = run(target, "mandelbrot_area", &[k]).unwrap();
        let digits: i64 =
            out.trim_end().rsplit(' ').next().unwrap().replace('.', "").parse().unwrap();
        assert!((digits - expected).abs() < 1000, "{out}");
    }
    for k in ["0", "25", "-1", "x"] {
        assert!(
            run(target, "mandelbrot_area", &[k])
                .unwrap_err()
                .contains(&format!("invalid value '{k}'"))
        );
    }
}
