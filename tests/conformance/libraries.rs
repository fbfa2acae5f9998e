//! What a library above the runtime needs: a kernel's resources, places for modules and handles, and parts of buffers.

use std::ffi::c_void;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use gpu_runtime::{BufferPart, ErrorKind, Grid, Language, Source};
use gpu_tests::{Case, Skip, Stall, Target, cases, let_mistakes_show};

use crate::graphs::ADD;
use crate::kernels::kernel;
use crate::refused;

/// Sets its flag when it is dropped.
struct Handle(Arc<AtomicBool>);

impl Drop for Handle {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}

pub const CASES: &[Case] = cases![
    a_kernel_reports_its_resources,
    the_suggested_group_size_has_the_best_occupancy_and_launches,
    a_required_group_size_is_the_suggested_one,
    the_raw_kernel_is_the_drivers_handle,
    a_device_keeps_modules_and_still_closes,
    a_stream_keeps_a_value_of_each_type_until_its_work_has_finished,
    the_shared_streams_values_last_as_long_as_the_device,
    parts_own_their_ranges_and_the_last_frees_the_buffer,
    a_bad_split_is_refused_and_changes_nothing,
];

fn a_kernel_reports_its_resources(target: &Target) {
    let device = target.open();
    let source = "KERNEL void heavy(GLOBAL u32* x) {
        SHARED u32 tile[1000];
        u32 own[500];
        for (u32 i = 0; i < 500; i++) own[i] = x[i];
        tile[local_id(0)] = own[x[0] % 500];
        group_barrier();
        x[1] = tile[x[2] % 1000];
    }";
    let heavy = kernel(&device, source).resources().unwrap();
    let light = kernel(&device, ADD).resources().unwrap();
    assert_eq!(heavy.registers.is_some(), ["cuda", "hip"].contains(&target.backend));
    if heavy.registers.is_some() {
        assert!((1..=255).contains(&light.registers.unwrap()), "{light:?}");
        assert!(
            heavy.local_memory >= Some(2000) && light.local_memory == Some(0),
            "{heavy:?} {light:?}"
        );
    }
    match target.backend {
        "host" => assert_eq!(heavy, Default::default()),
        _ => assert!(
            heavy.shared_memory >= Some(4000) && light.shared_memory < Some(100),
            "{heavy:?} {light:?}"
        ),
    }
}

fn the_suggested_group_size_has_the_best_occupancy_and_launches(target: &Target) {
    let stream = target.open().stream();
    let add = kernel(stream.device(), ADD);
    let size = add.suggested_group_size(0).unwrap();
    let x = stream.zeros::<u32>(size).unwrap();
    let mut y = stream.zeros::<u32>(size).unwrap();
    // SAFETY: both buffers have that many elements.
    unsafe { stream.launch(&add, Grid::new([1], [size]), (&x, &mut y, 1u32, size)) }.unwrap();
    assert_eq!(stream.download(&y).unwrap(), vec![1; size]);

    for (size, shared) in
        [(0, 0), (add.max_group_size() + 1, 0), (usize::MAX, 0), (32, add.max_shared_memory() + 1)]
    {
        assert_eq!(add.occupancy(size, shared).unwrap(), Some(0));
    }
    let groups = add.occupancy(size, 0).unwrap();
    assert_eq!(groups.is_some(), ["cuda", "hip"].contains(&target.backend));
    if let Some(groups) = groups {
        let items = |size| size * add.occupancy(size, 0).unwrap().unwrap();
        assert!((1..=add.max_group_size()).all(|other| items(other) <= size * groups));
        assert!(
            add.occupancy(32, add.max_shared_memory()).unwrap() < add.occupancy(32, 0).unwrap()
        );
    }
}

fn a_required_group_size_is_the_suggested_one(target: &Target) -> Result<(), Skip> {
    if target.backend != "opencl" {
        return Err(Skip("only OpenCL reports a required size"));
    }
    let source =
        "__attribute__((reqd_work_group_size(4, 2, 1))) kernel void k(global int* x) { *x = 1; }";
    let module = target.open().compile(Source::new(source).language(Language::OpenCl)).unwrap();
    let kernel = module.kernel("k").unwrap();
    assert_eq!(
        (kernel.suggested_group_size(0).unwrap(), kernel.occupancy(4, 0).unwrap()),
        (8, Some(0))
    );
    Ok(())
}

fn the_raw_kernel_is_the_drivers_handle(target: &Target) {
    type Attribute = unsafe extern "C" fn(&mut u32, i32, *mut c_void) -> i32;
    type Info = unsafe extern "C" fn(*mut c_void, u32, usize, &mut u32, *mut usize) -> i32;
    const MAX_THREADS_PER_BLOCK: i32 = 0;
    const CL_KERNEL_NUM_ARGS: u32 = 0x1191;

    let device = target.open();
    let add = kernel(&device, ADD);
    let raw = add.raw_kernel().unwrap();
    let mut value = 0;
    // SAFETY: these are the drivers' functions with their types, and the kernel is live.
    let status = device.stream().foreign().run(|_| unsafe {
        let load = |name: &str| libloading::Library::new(name);
        Ok(match target.backend {
            "cuda" => load("libcuda.so.1")?.get::<Attribute>("cuFuncGetAttribute")?(
                &mut value,
                MAX_THREADS_PER_BLOCK,
                raw,
            ),
            "hip" => {
                let library = load("libamdhip64.so.7").or_else(|_| load("libamdhip64.so.6"))?;
                library.get::<Attribute>("hipFuncGetAttribute")?(
                    &mut value,
                    MAX_THREADS_PER_BLOCK,
                    raw,
                )
            }
            "opencl" => load("libOpenCL.so.1")?.get::<Info>("clGetKernelInfo")?(
                raw,
                CL_KERNEL_NUM_ARGS,
                4,
                &mut value,
                std::ptr::null_mut(),
            ),
            _ => i32::from(!raw.is_null()),
        })
    });
    let expected = match target.backend {
        "host" => 0,
        "opencl" => 4,
        _ => add.max_group_size(),
    };
    assert_eq!((status.unwrap(), value as usize), (0, expected));
}

fn a_device_keeps_modules_and_still_closes(target: &Target) {
    #[derive(PartialEq, Eq, Hash)]
    struct Key(u32);

    let (builder, probe) = target.probed();
    let device = builder.open().unwrap();
    let names = |module: gpu_runtime::Module| module.kernel_names().collect::<String>();
    refused(device.cached_module(Key(1), || "not C"), ErrorKind::Compile, &[]);
    assert_eq!(names(device.cached_module(Key(1), || ADD).unwrap()), "add");
    assert_eq!(names(device.cached_module(Key(1), || -> &str { unreachable!() }).unwrap()), "add");
    assert_eq!(names(device.cached_module(1_u32, || "KERNEL void k(u32 x) {}").unwrap()), "k");
    assert_eq!((probe.calls("load"), probe.calls("unload")), (2, 0));

    let other = target.open();
    assert_eq!(other.cached_module(Key(1), || ADD).unwrap().device(), &other);
    drop(device);
    assert_eq!((probe.calls("unload"), probe.live_handles()), (2, 0));
}

fn a_stream_keeps_a_value_of_each_type_until_its_work_has_finished(
    target: &Target,
) -> Result<(), Skip> {
    let device = target.open();
    let [stream, other] = [(); 2].map(|()| device.new_stream().unwrap());
    let is_dropped = Arc::new(AtomicBool::new(false));
    refused(stream.local::<u32>(|| Err("status 1".into())), ErrorKind::Foreign, &["status 1"]);
    let nested = stream.local(|| Ok(*stream.local(|| Ok(1_u8))? as u32 + 1));
    assert_eq!(*nested.unwrap(), 2);
    assert_eq!([&stream.clone(), &other].map(|it| *it.local(|| Ok(3_u32)).unwrap()), [2, 3]);
    stream.local(|| Ok(Handle(is_dropped.clone()))).unwrap();

    let mut buffer = stream.zeros::<u32>(1).unwrap();
    let stall = Stall::new(&other)?;
    other.fill(&mut buffer, 1).and_then(|()| stream.fill(&mut buffer, 2)).unwrap();
    let dropping = std::thread::spawn(move || drop(stream));
    let_mistakes_show();
    assert!(!is_dropped.load(Relaxed));
    stall.release();
    dropping.join().unwrap();
    assert!(is_dropped.load(Relaxed));
    Ok(())
}

fn the_shared_streams_values_last_as_long_as_the_device(target: &Target) {
    let (builder, probe) = target.probed();
    let device = builder.open().unwrap();
    let is_dropped = Arc::new(AtomicBool::new(false));
    device.stream().local(|| Ok(Handle(is_dropped.clone()))).unwrap();
    device.stream().local::<Handle>(|| unreachable!()).unwrap();
    assert!(!is_dropped.load(Relaxed));
    device.close().unwrap();
    assert_eq!((is_dropped.load(Relaxed), probe.live_handles()), (true, 0));
}

fn parts_own_their_ranges_and_the_last_frees_the_buffer(target: &Target) {
    let device = target.open();
    let stream = device.stream();
    let add = kernel(&device, ADD);
    let mut head = BufferPart::from(stream.upload(&[1u32, 2, 3, 4, 5, 6]).unwrap());
    let mut tail = head.split_off(4).unwrap();
    let mut middle = head.split_off(2).unwrap();
    let other = device.new_stream().unwrap();
    let filling = std::thread::spawn(move || other.fill(&mut tail, 9).map(|()| tail));
    // SAFETY: both parts have two elements.
    unsafe { stream.launch(&add, Grid::for_len(2), (&head, &mut middle, 0u32, 2u64)) }.unwrap();
    let tail = filling.join().unwrap().unwrap();
    stream.copy(&mut head, &tail).unwrap();
    assert_eq!(
        [&head, &middle, &tail].map(|it| stream.download(it).unwrap()),
        [[9, 9], [4, 6], [9, 9]]
    );

    let bytes = middle.split_off_as::<u8>(1).unwrap();
    drop((head, middle, tail));
    let _reuser = stream.upload(&[0u32; 6]).unwrap();
    assert_eq!(stream.download(&bytes).unwrap(), 6u32.to_ne_bytes());
    drop((bytes, _reuser));
    assert_eq!(device.pool_stats().unwrap().used(), 0);
}

fn a_bad_split_is_refused_and_changes_nothing(target: &Target) {
    let stream = target.open().stream();
    let mut part = BufferPart::from(stream.upload(&[1u8, 2, 3, 4, 5]).unwrap());
    refused(part.split_off(6), ErrorKind::OutOfBounds, &["5 elements"]);
    refused(part.split_off_as::<u32>(1), ErrorKind::Misaligned, &["byte 1"]);
    refused(part.split_off_as::<u32>(0), ErrorKind::Misaligned, &["5 bytes"]);
    assert!(part.split_off(5).unwrap().is_empty());
    assert_eq!(stream.download(&part).unwrap(), [1, 2, 3, 4, 5]);
    assert!(BufferPart::from(stream.alloc::<u8>(0).unwrap()).split_off(0).unwrap().is_empty());
}
