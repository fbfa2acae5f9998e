//! Bugs that users have met in other runtimes, and that fit no other module.

use std::thread;

use gpu_runtime::{Device, DeviceKind, ErrorKind, Grid, MemoryKind, Mirror, SharedArray, Source};
use gpu_tests::{Case, Skip, Stall, Target, cases, eventually, let_mistakes_show};

use crate::{MIB, processes, refused};

const ADD: &str = "KERNEL void add(GLOBAL const u32* x, GLOBAL u32* y, u32 term, u64 n) { GRID_LOOP(i, n) y[i] = x[i] + term; }";

fn add(
    stream: &gpu_runtime::Stream,
    kernel: &gpu_runtime::Kernel,
    x: &gpu_runtime::Buffer<u32>,
    term: u32,
) -> Vec<u32> {
    let mut y = stream.alloc(x.len()).unwrap();
    // SAFETY: both buffers have that many elements.
    unsafe { stream.launch(kernel, Grid::for_len(x.len()), (x, &mut y, term, x.len() as u64)) }
        .unwrap();
    stream.download::<u32>(&y).unwrap()
}

/// Launches a kernel that faults. This runs in a child process, since a GPU's context does not recover.
pub fn fault_a_kernel(selector: &str) {
    let device = Device::open(selector).unwrap();
    let fault =
        if selector == "host" { "if (local_id(0) == 1) group_barrier();" } else { "*p = 1;" };
    let kernel = device
        .compile(format!("KERNEL void k(GLOBAL u32* p) {{ {fault} }}"))
        .unwrap()
        .kernel("k")
        .unwrap();
    let stream = device.new_stream().unwrap();
    let other = device.stream();
    let alive = (
        stream.upload(&[1u8; 9]).unwrap(),
        other.zeros::<u8>(3 * MIB).unwrap(),
        stream.record().unwrap(),
    );
    // SAFETY: the device catches the fault, so it corrupts no memory of this process.
    unsafe { stream.launch(&kernel, Grid::new([1], [2]), (None::<&gpu_runtime::Buffer<u32>>,)) }
        .unwrap();
    let cause = stream.synchronize().unwrap_err();
    assert!(cause.is_fatal(), "{cause}");
    for later in
        [other.alloc::<u8>(1).err(), other.download(&alive.0).err(), device.new_stream().err()]
    {
        assert_eq!(later.unwrap().message(), cause.message());
    }
    let owned = std::panic::AssertUnwindSafe((alive, kernel, stream, other, device));
    let unwound = std::panic::catch_unwind(move || {
        let _dropped_while_unwinding = owned;
        std::panic::resume_unwind(Box::new(()));
    });
    assert!(unwound.is_err());
}

#[derive(Mirror)]
struct Chain {
    next: Vec<Chain>,
}

pub const CASES: &[Case] = cases![
    an_upload_has_arrived_for_a_kernel_on_any_stream,
    a_faulting_kernel_loses_the_device_and_no_drop_panics,
    a_handled_error_is_not_blamed_on_a_later_call,
    a_buffer_past_the_largest_is_refused_before_the_driver_could_accept_it,
    churn_over_two_streams_keeps_every_buffers_contents,
    pinned_memory_is_rounded_little_and_not_hoarded,
    shared_memory_in_use_is_freed_only_after_its_work,
    threads_share_one_kernel_with_their_own_arguments_and_shared_sizes,
    polling_alone_sees_work_finish,
    ptx_from_the_future_names_the_architecture_and_the_cure,
    input_past_a_limit_is_refused_at_once,
];

fn an_upload_has_arrived_for_a_kernel_on_any_stream(target: &Target) {
    let device = target.open();
    let other = device.new_stream().unwrap();
    let kernel = device.compile(ADD).unwrap().kernel("add").unwrap();
    for (round, len) in (1..)
        .zip([1, 10_000, 70_000, 500_000].repeat(5))
        .take(if target.is_simulated() { 2 } else { 20 })
    {
        assert!(
            add(&other, &kernel, &device.stream().upload(&vec![round; len]).unwrap(), 0)
                == vec![round; len]
        );
    }
}

fn a_faulting_kernel_loses_the_device_and_no_drop_panics(target: &Target) -> Result<(), Skip> {
    if target.backend == "opencl" && target.open().info().kind() != DeviceKind::Gpu {
        return Err(Skip("on a CPU OpenCL device, a fault crashes the process"));
    }
    processes::assert_silent_success(target, "fault");
    Ok(())
}

fn a_handled_error_is_not_blamed_on_a_later_call(target: &Target) {
    let device = target.open();
    let stream = device.stream();
    let kernel = device.compile(ADD).unwrap().kernel("add").unwrap();
    // A CUDA or HIP driver rejects this size at once, since the context itself uses some of the device's memory.
    let too_much =
        device.info().max_allocation() + u64::from(!["cuda", "hip"].contains(&target.backend));
    refused(stream.alloc::<u8>(too_much as usize), ErrorKind::OutOfMemory, &[]);
    assert!(device.compile("KERNEL void (").is_err());
    assert_eq!(add(&stream, &kernel, &stream.upload(&[1]).unwrap(), 2), [3]);
    stream.foreign().run(|_| Ok(())).unwrap();
}

fn a_buffer_past_the_largest_is_refused_before_the_driver_could_accept_it(target: &Target) {
    let (builder, probe) = target.probed();
    let device = builder.open().unwrap();
    refused(
        device.stream().alloc::<u8>(device.info().max_allocation() as usize + 1),
        ErrorKind::OutOfMemory,
        &["never fit"],
    );
    assert_eq!(probe.calls("allocate"), 0);
}

fn churn_over_two_streams_keeps_every_buffers_contents(target: &Target) {
    let device = target.open();
    let mut rng = fastrand::Rng::with_seed(1);
    let streams = [device.stream(), device.new_stream().unwrap()];
    let mut alive = Vec::new();
    for value in 0..400u32 {
        let mut buffer = streams[rng.usize(..2)].alloc(rng.usize(1..20_000)).unwrap();
        streams[rng.usize(..2)].fill(&mut buffer, value).unwrap();
        alive.push((value, buffer));
        if alive.len() > 8 {
            let (value, buffer) = alive.swap_remove(rng.usize(..8));
            assert!(
                rng.bool()
                    || streams[rng.usize(..2)]
                        .download(&buffer)
                        .unwrap()
                        .iter()
                        .all(|&it| it == value)
            );
        }
    }
}

fn pinned_memory_is_rounded_little_and_not_hoarded(target: &Target) -> Result<(), Skip> {
    target.needs_speed()?;
    let (builder, probe) = target.probed();
    let stream = builder.open().unwrap().stream();
    for size in (64..=96).step_by(4).map(|it| it * MIB + 1) {
        drop(stream.alloc_shared::<u8>(MemoryKind::Pinned, size).unwrap());
        let idle = if size < 65 * MIB { 0 } else { 256 * MIB };
        assert!(probe.held(MemoryKind::Pinned) <= size + size / 16 + idle, "{size}");
    }
    Ok(())
}

fn shared_memory_in_use_is_freed_only_after_its_work(target: &Target) -> Result<(), Skip> {
    let (builder, probe) = target.probed();
    let device = builder.open().unwrap();
    if !device.info().has_memory_kind(MemoryKind::Managed) {
        return Err(Skip("the device has no managed memory"));
    }
    let stream = device.stream();
    let mut copy = device.stream().zeros::<u32>(1000).unwrap();
    let mut shared = stream.alloc_shared::<u32>(MemoryKind::Managed, 1000).unwrap();
    shared.write().unwrap().fill(4);
    let stall = Stall::new(&stream)?;
    stream.copy(&mut copy, &shared).unwrap();
    drop(shared);
    let trimming = thread::spawn(move || device.trim_pool());
    let_mistakes_show();
    assert_eq!(probe.calls("free"), 0);
    stall.release();
    trimming.join().unwrap().unwrap();
    assert_eq!(
        (probe.held(MemoryKind::Managed), stream.download(&copy).unwrap()),
        (0, vec![4; 1000])
    );
    Ok(())
}

fn threads_share_one_kernel_with_their_own_arguments_and_shared_sizes(target: &Target) {
    let device = target.open();
    let source = "KERNEL void k(GLOBAL u32* out, SHARED_ARRAY(u32) tile, u32 len) { tile[len - 1] = len; *out = tile[len - 1]; }";
    let kernel = device.compile(source).unwrap().kernel("k").unwrap();
    thread::scope(|scope| {
        for len in [1, 100, 5000, kernel.max_shared_memory() / 4 - 16] {
            let stream = device.new_stream().unwrap();
            let kernel = &kernel;
            scope.spawn(move || {
                let mut out = stream.zeros::<u32>(64 * 100).unwrap();
                for part in out.chunks_mut(64) {
                    // SAFETY: one item writes one element of each array.
                    unsafe {
                        stream.launch(
                            kernel,
                            Grid::new([1], [1]),
                            (part, SharedArray::<u32>::new(len), len as u32),
                        )
                    }
                    .unwrap();
                }
                assert!(
                    stream.download(&out).unwrap().iter().step_by(64).all(|&it| it == len as u32)
                );
            });
        }
    });
}

fn polling_alone_sees_work_finish(target: &Target) {
    let device = target.open();
    let a = device.stream();
    let b = device.new_stream().unwrap();
    let mut buffer = a.upload(&[1u8]).unwrap();
    let event = a.record().unwrap();
    b.fill(&mut buffer, 2).unwrap();
    assert!(eventually(|| b.is_idle().unwrap() && event.is_complete().unwrap()));
}

fn ptx_from_the_future_names_the_architecture_and_the_cure(target: &Target) -> Result<(), Skip> {
    if target.backend != "cuda" {
        return Err(Skip("PTX is for CUDA"));
    }
    let device = target.open();
    // SAFETY: the driver parses PTX, and refuses this.
    let loaded = unsafe {
        device.load_binary(
            b".version 99.0\n.target sm_70\n.address_size 64\n.visible .entry k() { ret; }",
        )
    };
    refused(
        loaded,
        ErrorKind::InvalidBinary,
        &[device.info().architecture(), "99.0", "update the driver"],
    );
    Ok(())
}

fn input_past_a_limit_is_refused_at_once(target: &Target) {
    let device = target.open();
    let stream = device.stream();
    let kernel = device.compile(ADD).unwrap().kernel("add").unwrap();
    refused(
        device.compile(Source::new(" ".repeat(64 * MIB)).header("h", " ")),
        ErrorKind::InvalidValue,
        &["bytes of source", "67108864"],
    );
    let many = [&0u8 as &dyn gpu_runtime::KernelArg; 513];
    // SAFETY: the launch is refused.
    refused(
        unsafe { stream.launch(&kernel, Grid::for_len(1), &many[..]) },
        ErrorKind::InvalidValue,
        &["513 arguments", "512"],
    );
    if device.info().has_addresses() {
        let chain =
            |depth| (1..depth).fold(Chain { next: vec![] }, |it, _| Chain { next: vec![it] });
        stream.download_mirror(&mut chain(256), &stream.mirror(&chain(256)).unwrap()).unwrap();
        // Dropping so long a chain would itself overflow the stack.
        refused(
            stream.mirror(&*std::mem::ManuallyDrop::new(chain(1_000_000))),
            ErrorKind::InvalidValue,
            &["levels", "256"],
        );
    }
}
