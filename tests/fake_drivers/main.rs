//! The CUDA, HIP and OpenCL crates' real calls, against fake drivers that a C compiler can build.
#![cfg(target_os = "linux")]

mod bundles;
mod compilers;
mod identities;
mod installation;
mod late;
mod real_nvrtc;
mod waiting;

use std::thread;
use std::time::Duration;

use gpu_runtime::{Device, Error, ErrorKind, Grid, Priority};
use installation::{CUDA, HIP, HIPRTC, Library, NVRTC, with};

const BOTH: &[Library] = &[CUDA, NVRTC, HIP, HIPRTC];

fn problems(backend: &str) -> Vec<Error> {
    let info = gpu_runtime::backends().into_iter().find(|it| it.name() == backend).unwrap();
    assert!(info.devices().is_empty());
    info.problems().to_vec()
}

/// Asserts that the backend has no devices, and that its problem and the error from opening it contain `words`.
#[track_caller]
fn assert_passed_over(backend: &str, words: &str) {
    let problem = problems(backend).remove(0);
    assert!(problem.to_string().contains(words) && problem.hint().is_some(), "{problem}");
    let error = Device::open(backend).unwrap_err();
    assert!(error.kind() == ErrorKind::NoDevice && error.to_string().contains(words), "{error}");
}

/// Calls a fake driver's function that takes one output pointer or no argument. Returns its status and its output.
fn ask(library: Library, function: &str) -> (i32, usize) {
    let mut answer = 0;
    // SAFETY: the library is ours, and the function writes at most a word.
    unsafe {
        let library = libloading::Library::new(library.0).unwrap();
        let status =
            library.get::<unsafe extern "C" fn(*mut usize) -> i32>(function).unwrap()(&mut answer);
        (status, answer)
    }
}

fn exercise(device: &Device) {
    let stream = device.stream();
    let other = device.new_stream_with_priority(Priority::High).unwrap();
    let start = stream.record().unwrap();
    stream.pause().unwrap().resume().unwrap();
    let data: Vec<u32> = (0..3_000_000).collect();
    let mut buffer = stream.upload(&data).unwrap();
    assert!(other.download(&buffer).unwrap() == data);
    stream.fill(&mut buffer.slice_mut(..4).unwrap(), 0x0102_0304).unwrap();
    stream.fill(&mut buffer.slice_mut(1..2).unwrap(), 0x0506_0506).unwrap();
    other.fill(&mut buffer.slice_mut(2..3).unwrap(), 0x0707_0707).unwrap();
    other.copy_within(&mut buffer, 1..2, 4).unwrap();
    let expected = [0x0102_0304, 0x0506_0506, 0x0707_0707, 0x0102_0304, 0x0506_0506, 5];
    assert_eq!(stream.download(&buffer.slice(..6).unwrap()).unwrap(), expected);

    let report = device.compile("").unwrap().kernel("report").unwrap();
    let grid = Grid::new([2, 3, 4], [5, 6, 7]);
    let out = buffer.slice_mut(1..8).unwrap();
    // SAFETY: the fake kernel writes seven elements.
    unsafe { stream.launch(&report, grid, (out, 99u32)) }.unwrap();
    assert_eq!(stream.download(&buffer.slice(1..9).unwrap()).unwrap(), [2, 3, 4, 5, 6, 7, 99, 8]);
    assert_eq!(report.max_group_size(), 512);
    assert!(stream.record().unwrap().elapsed_since(&start).unwrap() >= Duration::from_millis(1));
}

#[test]
fn both_devices_work_from_any_thread_and_leave_it_as_it_was() {
    with(BOTH, &[], || {
        for backend in ["cuda", "hip"] {
            let devices = [0, 1].map(|index| Device::open(&format!("{backend}:{index}")).unwrap());
            for (index, device) in devices.iter().enumerate() {
                assert_eq!(device.info().name(), format!("Fake GPU {index}"));
                assert_eq!(device.memory_info().unwrap().free(), Some(1 << (29 - index)));
                exercise(device);
                assert_eq!(
                    (ask(CUDA, "cuCtxGetCurrent"), ask(HIP, "hipGetDevice")),
                    ((0, 0), (0, 0))
                );
            }
            let buffer = devices[0].stream().upload(&[1u8]).unwrap();
            let error = devices[1].stream().download(&buffer).unwrap_err();
            assert!(
                error.kind() == ErrorKind::WrongDevice && error.message().contains(":0, and"),
                "{error}"
            );
            let [near, far] = devices.each_ref().map(Device::stream);
            let mut there = far.alloc(1).unwrap();
            let mut back = near.alloc(1).unwrap();
            let enabled = ask(CUDA, "fake_peers_enabled").1;
            far.copy_peer(&mut there, &buffer).unwrap();
            near.copy_peer(&mut back, &there).unwrap();
            assert_eq!(
                (near.download(&back).unwrap(), ask(CUDA, "fake_peers_enabled").1),
                (vec![1], enabled + 1)
            );
            drop((buffer, there, back, near, far));
            thread::spawn(|| devices.map(|device| device.close().unwrap())).join().unwrap();
        }
    });
}

#[test]
fn hip_wins_over_cuda_and_any_identity_chooses() {
    with(BOTH, &[], || {
        assert_eq!(gpu_runtime::DEFAULT_BACKEND, "hip");
        assert_eq!(Device::open_default().unwrap().info().selector(), "hip:0");
        let uuid = "a1a1a1a1-a1a1-a1a1-a1a1-a1a1a1a1a1a1";
        for (name, selector) in [
            ("gpu", "hip:0"),
            (" CUDA ", "cuda:0"),
            ("cpu", "host"),
            ("0000:3C:00.0", "hip:1"),
            ("cuda:3c:00.0", "cuda:1"),
            (uuid, "hip:1"),
            (&format!("cuda:GPU-{uuid}"), "cuda:1"),
        ] {
            assert_eq!(Device::open(name).unwrap().info().selector(), selector, "{name}");
        }
        assert!(
            Device::open("cuda:2").unwrap_err().message().contains("hip:1 (Fake GPU 1), cuda:0")
        );
    });
    with(BOTH, &[("GPU_RUNTIME_DEVICE", " Cuda:1\n")], || {
        assert_eq!(Device::open_default().unwrap().info().selector(), "cuda:1");
    });
}

#[test]
fn rocm_5_6_and_7_load_by_their_versioned_names() {
    let five: &[Library] = &[CUDA, NVRTC, ("libamdhip64.so.5", HIP.1, &["-DROCM_MAJOR=5"])];
    let six: &[Library] =
        &[CUDA, NVRTC, ("libamdhip64.so.6", HIP.1, &[]), ("libhiprtc.so.6", HIP.1, &[])];
    for (major, libraries) in [(5, five), (6, six), (7, BOTH)] {
        if major < 7 && installation::machine_has_rocm() {
            eprintln!("ROCm {major} skipped: this machine has a real ROCm");
            continue;
        }
        with(libraries, &[], || {
            let device = Device::open("hip").unwrap();
            assert_eq!(device.info().driver_version(), format!("HIP {major}.0"));
            exercise(&device);
        });
    }
}

#[test]
fn a_status_newer_than_the_bindings_keeps_its_number() {
    with(BOTH, &[("FAKE_FAIL", "cuMemsetD8Async 912")], || {
        for (backend, name, call) in [
            ("cuda", "CUDA_ERROR_FROM_THE_FUTURE", "cuMemsetD8Async"),
            ("hip", "hipError912", "hipMemsetD8Async"),
        ] {
            let stream = Device::open(backend).unwrap().stream();
            let error = stream.zeros::<u8>(1).unwrap_err();
            assert_eq!(
                (error.code(), error.name(), error.operation()),
                (Some(912), Some(name), Some(call))
            );
            assert_eq!(
                (error.backend(), error.message()),
                (Some(backend), "newer than the bindings")
            );
            assert_eq!(
                ask(HIP, "hipGetLastError").0,
                0,
                "a stale error is left for the next caller"
            );
            assert_eq!(stream.download(&stream.upload(&[4u8]).unwrap()).unwrap(), [4]);
        }
    });
}

#[test]
fn statuses_become_kinds_with_hints() {
    let cases = [
        ("cuMemAlloc_v2 2", ErrorKind::OutOfMemory),
        ("cuStreamSynchronize 700", ErrorKind::DeviceLost),
    ];
    for (failure, kind) in cases {
        with(BOTH, &[("FAKE_FAIL", failure)], || {
            for backend in ["cuda", "hip"] {
                let stream = Device::open(backend).unwrap().stream();
                let error = stream.zeros::<u8>(1).and_then(|_| stream.synchronize()).unwrap_err();
                assert!(error.kind() == kind && error.hint().is_some(), "{error}");
                assert_eq!(stream.record().is_err(), error.is_fatal());
            }
        });
    }
    with(BOTH, &[("FAKE_FAIL", "cuModuleLoadDataEx 222")], || {
        let error = Device::open("cuda:1").unwrap().compile("").unwrap_err();
        assert_eq!((error.kind(), error.code()), (ErrorKind::InvalidBinary, Some(222)));
        assert!(
            error.message().contains("sm_90") && error.hint().unwrap().contains("update"),
            "{error}"
        );
    });
}

#[test]
fn a_missing_symbol_fails_only_its_own_call() {
    let old_hip =
        (HIP.0, HIP.1, &["-DhipStreamAddCallback=renamed", "-DhipDeviceGetUuid=gone"][..]);
    with(&[(CUDA.0, CUDA.1, &["-DWITHOUT_HOST_FUNCTIONS"]), old_hip], &[], || {
        for (backend, symbol) in [("cuda", "cuLaunchHostFunc"), ("hip", "hipStreamAddCallback")] {
            let stream = Device::open(backend).unwrap().stream();
            let error = stream.pause().unwrap_err();
            assert!(
                error.kind() == ErrorKind::Unsupported && error.message().contains(symbol),
                "{error}"
            );
            assert_eq!(stream.download(&stream.zeros::<u8>(1).unwrap()).unwrap(), [0]);
            assert_eq!(stream.device().info().uuid().is_some(), backend == "cuda");
        }
    });
}

#[test]
fn a_useless_driver_is_passed_over_with_its_reason() {
    with(&[CUDA], &[("FAKE_FAIL", "cuInit 34")], || assert_passed_over("cuda", "stub"));
    with(&[CUDA], &[("FAKE_VERSION", "10020")], || assert_passed_over("cuda", "CUDA 10.2"));
    with(&[CUDA, (HIP.0, HIP.1, &["-DROCM_MAJOR=4"])], &[], || {
        assert_passed_over("hip", "HIP 4.0")
    });
    with(&[CUDA, HIP], &[("FAKE_FAIL", "cuInit 101")], || assert_passed_over("hip", "rocminfo"));
    with(&[CUDA, HIP], &[("FAKE_FAIL", "cuInit 100"), ("FAKE_NO_PLATFORMS", "1")], || {
        assert_passed_over("cuda", "CUDA_VISIBLE_DEVICES");
        assert_passed_over("hip", "HIP_VISIBLE_DEVICES");
        assert_passed_over("opencl", "CL_PLATFORM_NOT_FOUND_KHR");
        assert_eq!(Device::open_default().unwrap().info().selector(), "host");
        assert_eq!(Device::open("gpu").unwrap_err().kind(), ErrorKind::NoDevice);
    });
}

#[test]
fn a_driver_that_fails_is_no_reason_to_fall_to_the_cpu() {
    with(&[CUDA, HIP], &[("FAKE_FAIL", "cuInit 999")], || {
        assert_eq!(Device::open_default().unwrap_err().code(), Some(999));
        assert_eq!(problems("cuda")[0].operation(), Some("cuInit"));
        assert_eq!(Device::open("cpu").unwrap().info().selector(), "host");
    });
}

#[test]
fn each_useless_opencl_platform_gives_its_reason_to_every_thread() {
    with(&[], &[], || {
        let askers = [(); 8].map(|()| thread::spawn(|| problems("opencl")));
        for problems in askers.map(|asker| asker.join().unwrap()) {
            let expected = [
                "(Empty): the platform has no device",
                "CL_OUT_OF_HOST_MEMORY",
                "offers OpenCL 1.1",
            ];
            assert_eq!(problems.len(), expected.len());
            assert!(
                problems.iter().zip(expected).all(|(it, words)| it.to_string().contains(words)),
                "{problems:?}"
            );
        }
        assert_eq!(Device::open("opencl").unwrap_err().kind(), ErrorKind::NoDevice);
    });
}

#[test]
fn each_launchers_local_rank_picks_a_gpu_in_turn() {
    let picks = |selector: &'static str| {
        move || assert_eq!(Device::open("local-rank").unwrap().info().selector(), selector)
    };
    with(&[CUDA], &[], picks("cuda:0"));
    with(&[CUDA], &[("OMPI_COMM_WORLD_LOCAL_RANK", "1"), ("SLURM_LOCALID", "0")], picks("cuda:1"));
    with(&[CUDA], &[("MPI_LOCALRANKID", "3")], picks("cuda:1"));
    with(&[CUDA], &[("SLURM_LOCALID", " 1\r"), ("LOCAL_RANK", "")], picks("cuda:1"));
    with(&[CUDA], &[("LOCAL_RANK", "2"), ("SLURM_LOCALID", "1")], picks("cuda:0"));
    with(&[], &[("LOCAL_RANK", "2")], picks("host"));
    with(&[CUDA], &[("LOCAL_RANK", "one")], || {
        assert!(
            Device::open("cuda:local-rank").unwrap_err().message().contains("LOCAL_RANK is `one`")
        );
    });
}

#[test]
fn ranges_reach_both_vendors_tools() {
    const TOOLS: &[Library] = &[
        ("libnvtx3interop.so.1", "fake_ranges.c", &[]),
        ("libroctx64.so.4", "fake_ranges.c", &[]),
    ];
    with(TOOLS, &[], || {
        let stream = Device::open("host").unwrap().stream();
        let step = gpu_runtime::profile::range("step");
        let _buffer = stream.upload(&[1u8]).unwrap();
        drop(step);
        for &tool in TOOLS {
            // SAFETY: the fake returns its log, which ends with a NUL.
            let log = unsafe { std::ffi::CStr::from_ptr(ask(tool, "fake_log").1 as _) };
            assert_eq!(log, c"step(alloc()copy())");
        }
    });
}

#[test]
fn managed_memory_is_refused_where_the_host_may_not_touch_it_during_a_kernel() {
    with(&[CUDA], &[], || {
        let faults = gpu_runtime::FaultInjector::new();
        let kind = gpu_runtime::MemoryKind::Managed;
        let stream =
            Device::builder().select("cuda").fault_injector(&faults).open().unwrap().stream();
        assert_eq!(stream.alloc_shared::<u8>(kind, 1).unwrap_err().kind(), ErrorKind::Unsupported);
        stream.foreign().run(|_| Ok(())).unwrap();
        assert_eq!(faults.calls("wait_for_device"), 1);
    });
}
