//! Ordinary uses that some driver has mishandled, and that its backend must work around.

use gpu_runtime::Grid;
use gpu_tests::{Case, Skip, Target, cases};

use crate::kernels::kernel;
use crate::processes::child;

pub const CASES: &[Case] = cases![
    headers_are_found_when_the_temporary_folder_has_a_space_in_its_name,
    processes_build_one_source_at_once_in_a_cold_pocl_cache,
    launches_on_views_alternate_with_copies_of_their_buffer,
];

fn headers_are_found_when_the_temporary_folder_has_a_space_in_its_name(target: &Target) {
    let folder = tempfile::Builder::new().prefix("a b ").tempdir().unwrap();
    let case = format!(
        "{}::compiling::defines_headers_include_paths_and_options_reach_the_compiler",
        target.name
    );
    let mut child = gpu_tests::command(&std::env::current_exe().unwrap());
    let output = child.args(["--exact", &case]).env("TMPDIR", folder.path()).output().unwrap();
    let printed = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success() && printed.contains("1 passed"), "{printed}");
}

// PoCL's own cache is usually warm from earlier cases, so this gives it an empty one.
fn processes_build_one_source_at_once_in_a_cold_pocl_cache(target: &Target) -> Result<(), Skip> {
    let version = target.open().info().driver_version().to_owned();
    let is_old_pocl =
        (1..6).any(|major| version.contains(&format!("Portable Computing Language {major}.")));
    if !is_old_pocl || target.name != "opencl" {
        return Err(Skip("the race is in PoCL before version 6"));
    }
    for _ in 0..3 {
        let folder = tempfile::tempdir().unwrap();
        let start = || {
            child(target, "compile")
                .env("POCL_CACHE_DIR", folder.path())
                .env("GPU_RUNTIME_CACHE", "off")
                .spawn()
                .unwrap()
        };
        let outputs = [(); 8].map(|()| start()).map(|child| child.wait_with_output().unwrap());
        assert!(
            outputs.iter().all(|it| it.status.success() && it.stdout.starts_with(b"8 ")),
            "{outputs:?}"
        );
    }
    Ok(())
}

// Without SVM, each launch makes a sub-buffer that is freed just as the next copy of its parent is enqueued.
fn launches_on_views_alternate_with_copies_of_their_buffer(target: &Target) -> Result<(), Skip> {
    if target.backend != "opencl" {
        return Err(Skip("sub-buffers are OpenCL's"));
    }
    target.needs_speed()?;
    let device = target.open();
    let stream = device.stream();
    let step =
        kernel(&device, "KERNEL void step(GLOBAL u32* a, GLOBAL u32* b) { *a += 1; *b += 2; }");
    let [mut a, mut b] = [(); 2].map(|()| stream.zeros::<u32>(1).unwrap());
    for round in 1..=20_000 {
        // SAFETY: one item writes one element of each.
        unsafe { stream.launch(&step, Grid::new([1], [1]), (&mut a, &mut b)) }.unwrap();
        assert_eq!(stream.get(&b, 0).unwrap(), 2 * round);
    }
    Ok(())
}
