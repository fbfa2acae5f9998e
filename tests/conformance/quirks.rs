//! Ordinary uses that some driver has mishandled, and that its backend must work around.

use gpu_runtime::{Grid, RawMemory};
use gpu_tests::{Case, Skip, Target, cases};

use crate::kernels::kernel;
use crate::processes::child;

pub const CASES: &[Case] = cases![
    headers_are_found_when_the_temporary_folder_has_a_space_in_its_name,
    processes_build_one_source_at_once_in_a_cold_pocl_cache,
    launches_on_views_alternate_with_copies_of_their_buffer,
    a_parameter_takes_each_sort_of_pointer_after_each_other,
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

fn a_parameter_takes_each_sort_of_pointer_after_each_other(target: &Target) {
    let stream = target.open().stream();
    let read = kernel(
        stream.device(),
        "KERNEL void read_one(GLOBAL u32* out, GLOBAL const u32* x) { *out = x ? *x : 0; }",
    );
    let mut out = stream.alloc::<u32>(1).unwrap();
    let own = stream.upload(&[1u32]).unwrap();
    let mut lent = stream.upload(&[2u32]).unwrap();
    let loan = lent.as_view_mut().lend_mut().unwrap();
    // On OpenCL this is a buffer object, even where the other is an SVM pointer.
    let memory = match loan.span().cl_mem() {
        Some((object, offset)) => RawMemory::ClMem(object as usize, offset),
        None => RawMemory::Address(loan.span().device_ptr() as u64),
    };
    // SAFETY: the loan outlives the adopted buffer and its work. The kernel touches one element of each buffer.
    unsafe {
        let adopted = stream.adopt::<u32>(memory, 1, ()).unwrap();
        let sorts = [None, Some(&own), Some(&adopted)];
        for sort in [0, 1, 0, 2, 1, 2, 0] {
            let launched = stream.launch(&read, Grid::new([1], [1]), (&mut out, sorts[sort]));
            assert_eq!(
                launched.and_then(|()| stream.get(&out, 0)).map_err(|it| it.to_string()),
                Ok(sort as u32),
                "{sort}"
            );
        }
    }
}
