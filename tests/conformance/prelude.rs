//! The prelude: one source gives the same results everywhere.

use gpu_runtime::{DeviceKind, ErrorKind, Grid, Module, Pod, SharedArray, Source, Stream};
use gpu_tests::{Case, Skip, Target, cases};

use crate::kernels::kernel;
use crate::{noise, refused};

const ALGORITHMS: &str = include_str!("../kernels/algorithms.c");
const BUILTINS: &str = include_str!("../kernels/builtins.c");
const EXACT: &str = include_str!("../kernels/exact.c");

fn check_shuffles<T: Pod + PartialEq + std::fmt::Debug>(
    stream: &Stream,
    module: &Module,
    name: &str,
    value: fn(usize) -> T,
) {
    // Two axes, and a last warp that is not full.
    let width = stream.device().info().lane_count();
    let items = 40 * 3;
    for step in [0, 1, 5, width - 1, width + 1] {
        let mut values =
            stream.upload(&(0..items * 4).map(|at| value(at / 4)).collect::<Vec<_>>()).unwrap();
        // SAFETY: each item has four elements.
        unsafe {
            stream.launch(
                &module.kernel(name).unwrap(),
                Grid::new([1, 1], [40, 3]),
                (&mut values, step as u32),
            )
        }
        .unwrap();
        let expected = (0..items).flat_map(|item| {
            let lane = item % width;
            let first = item - item % width;
            [lane.wrapping_sub(step), lane + step, step, lane ^ step].map(|from| {
                value(if from < width && first + from < items { first + from } else { item })
            })
        });
        assert_eq!(
            stream.download(&values).unwrap(),
            expected.collect::<Vec<_>>(),
            "{name} by {step}"
        );
    }
}

pub const CASES: &[Case] = cases![
    a_tiled_transpose_is_right,
    a_reduction_with_barriers_and_shuffles_is_right,
    a_scan_is_right,
    a_histogram_with_atomics_is_right,
    two_product_and_two_sum_are_exact_with_contraction_off,
    shuffles_read_the_right_lane_or_their_own,
    every_atomic_works_on_every_type,
    the_last_group_sees_what_the_others_wrote_before_their_fence,
    an_opencl_fence_has_device_scope,
    a_kernel_with_a_fence_may_use_names_that_opencl_2_took,
    maths_agrees_with_rusts,
    shared_arrays_are_apart_and_as_large_as_the_kernel_allows,
    a_grid_for_more_than_2_to_the_32_items_reaches_the_last,
    the_host_lets_one_warp_shuffle_and_reports_a_stray_barrier,
];

fn a_tiled_transpose_is_right(target: &Target) {
    let device = target.open();
    let stream = device.stream();
    let transpose = device.compile(ALGORITHMS).unwrap().kernel("transpose").unwrap();
    let width = 70;
    let height = 37;
    let image =
        stream.upload(&(0..width * height).map(|it| it as f32).collect::<Vec<_>>()).unwrap();
    let mut out = stream.zeros::<f32>(image.len()).unwrap();
    // SAFETY: both have width x height elements, and a group is a tile.
    unsafe {
        stream.launch(&transpose, Grid::new([5, 3], [16, 16]), (&image, &mut out, width, height))
    }
    .unwrap();
    let expected = (0..width * height).map(|at: u32| (at % height * width + at / height) as f32);
    assert!(stream.download(&out).unwrap().into_iter().eq(expected));
}

fn a_reduction_with_barriers_and_shuffles_is_right(target: &Target) {
    let device = target.open();
    let stream = device.stream();
    let reduce = device.compile(ALGORITHMS).unwrap().kernel("reduce").unwrap();
    // Many groups run at once, and would corrupt each other's shuffles if they shared scratch memory.
    let many = if target.is_simulated() { 5 } else { 5000 };
    let values: Vec<i32> = bytemuck::pod_collect_to_vec(&noise(4 * (many * 128 + 7), 1));
    for (groups, size) in [(many, 128), (3, reduce.max_group_size().min(1024))] {
        let on_device = stream.upload(&values).unwrap();
        let mut total = stream.zeros::<i64>(1).unwrap();
        let args = (
            &on_device,
            values.len(),
            SharedArray::<i64>::new(size / device.info().lane_count()),
            &mut total,
        );
        // SAFETY: the count is the buffer's, and the array has an element for each warp.
        unsafe { stream.launch(&reduce, Grid::new([groups], [size]), args) }.unwrap();
        assert_eq!(
            stream.get(&total, 0).unwrap(),
            values.iter().map(|&it| i64::from(it)).sum::<i64>()
        );
    }
}

fn a_scan_is_right(target: &Target) {
    let device = target.open();
    let stream = device.stream();
    let module = device.compile(ALGORITHMS).unwrap();
    let [scan, add] =
        ["scan_groups", "add_earlier_groups"].map(|name| module.kernel(name).unwrap());
    let plain: Vec<u32> = noise(5000, 2).into_iter().map(u32::from).collect();
    let mut values = stream.upload(&plain).unwrap();
    let groups = plain.len().div_ceil(128);
    let warps = SharedArray::<u32>::new(4);
    let mut totals = stream.alloc::<u32>(groups).unwrap();
    let mut total = stream.alloc::<u32>(1).unwrap();
    // SAFETY: each count is its buffer's, and there is a total for each group.
    unsafe {
        stream
            .launch(
                &scan,
                Grid::new([groups], [128]),
                (&mut values, plain.len(), warps, &mut totals),
            )
            .unwrap();
        stream
            .launch(&scan, Grid::new([1], [128]), (&mut totals, groups, warps, &mut total))
            .unwrap();
        stream
            .launch(&add, Grid::new([groups], [128]), (&mut values, plain.len(), &totals))
            .unwrap();
    }
    let expected: Vec<u32> =
        plain.iter().scan(0, |sum, it| Some(std::mem::replace(sum, *sum + it) + it)).collect();
    assert!(
        stream.download(&values).unwrap() == expected
            && stream.get(&total, 0).unwrap() == expected[4999]
    );
}

fn a_histogram_with_atomics_is_right(target: &Target) {
    let device = target.open();
    let stream = device.stream();
    let histogram = device.compile(ALGORITHMS).unwrap().kernel("histogram").unwrap();
    let bytes = noise(20_001, 3);
    let mut expected = [0u32; 256];
    bytes.iter().for_each(|&byte| expected[usize::from(byte)] += 1);
    for grid in [Grid::new([5], [96]), Grid::for_len(bytes.len())] {
        let mut counts = stream.zeros::<u32>(256).unwrap();
        // SAFETY: the count is the buffer's, and there are 256 bins.
        unsafe {
            stream.launch(
                &histogram,
                grid,
                (&stream.upload(&bytes).unwrap(), bytes.len(), &mut counts),
            )
        }
        .unwrap();
        assert_eq!(stream.download(&counts).unwrap(), expected);
    }
}

fn two_product_and_two_sum_are_exact_with_contraction_off(target: &Target) {
    let device = target.open();
    let stream = device.stream();
    let module = device.compile(Source::new(EXACT).contract_fma(false)).unwrap();
    let mut rng = fastrand::Rng::with_seed(4);
    macro_rules! check {
        ($name:literal, $type:ident) => {
            let pairs: Vec<$type> =
                (0..512).map(|_| (rng.$type() - 0.5) * rng.u32(1..1000) as $type).collect();
            let mut out = stream.zeros::<$type>(256 * 6).unwrap();
            // SAFETY: each item has two inputs and six outputs.
            unsafe {
                stream.launch(
                    &module.kernel($name).unwrap(),
                    Grid::new([4], [64]),
                    (&stream.upload(&pairs).unwrap(), &mut out),
                )
            }
            .unwrap();
            for (pair, got) in pairs.chunks(2).zip(stream.download(&out).unwrap().chunks(6)) {
                let a = pair[0];
                let b = pair[1];
                let lost = a.mul_add(b, -(a * b));
                let (big, small) = if a.abs() > b.abs() { (a, b) } else { (b, a) };
                assert_eq!(
                    got,
                    [a * b, lost, lost, a + b, small - (a + b - big), a * a - b],
                    "{a} and {b}"
                );
            }
            assert!(
                pairs.chunks(2).any(|it| it[0].mul_add(it[0], -it[1]) != it[0] * it[0] - it[1]),
                "fusing would not show"
            );
        };
    }
    check!("exact_f32", f32);
    check!("exact_f64", f64);
}

fn shuffles_read_the_right_lane_or_their_own(target: &Target) {
    let device = target.open();
    let stream = device.stream();
    let module = device.compile(BUILTINS).unwrap();
    check_shuffles(&stream, &module, "shuffles_i32", |item| 50 - item as i32);
    check_shuffles(&stream, &module, "shuffles_f32", |item| item as f32 / 3.0);
    check_shuffles(&stream, &module, "shuffles_f64", |item| item as f64 / 3.0);
}

fn every_atomic_works_on_every_type(target: &Target) {
    let device = target.open();
    let stream = device.stream();
    let module = device.compile(BUILTINS).unwrap();
    let grid = Grid::new([5], [41]);
    macro_rules! check {
        ($name:literal, $type:ident) => {
            let mut out = stream.upload::<$type>(&[0, 0, 9, 9, !0, 1, 0, 0, 0, 0, 0]).unwrap();
            // SAFETY: it has eleven elements.
            unsafe { stream.launch(&module.kernel($name).unwrap(), grid, (&mut out,)) }.unwrap();
            let got = stream.download(&out).unwrap();
            let values = (0..205).map(|it: $type| it.wrapping_sub(3));
            let sum = values.clone().fold(0, $type::wrapping_add);
            let xor = values.clone().fold(0, |a, b| a ^ b);
            let min = values.clone().min().unwrap();
            let max = values.max().unwrap();
            assert_eq!(got[..7], [sum, sum.wrapping_neg(), min, max, 64, 49, xor], $name);
            assert_eq!((got[7].wrapping_add(got[8]), got[9], got[10]), (sum, 77, 1), $name);
        };
    }
    check!("atomics_u32", u32);
    check!("atomics_i32", i32);
    check!("atomics_u64", u64);
    check!("atomics_i64", i64);
    let mut narrow = stream.zeros::<f32>(1).unwrap();
    let mut wide = stream.zeros::<f64>(1).unwrap();
    // SAFETY: each has one element.
    unsafe {
        stream.launch(&module.kernel("atomics_real").unwrap(), grid, (&mut narrow, &mut wide))
    }
    .unwrap();
    assert_eq!((stream.get(&narrow, 0).unwrap(), stream.get(&wide, 0).unwrap()), (102.5, 51.25));
}

fn the_last_group_sees_what_the_others_wrote_before_their_fence(target: &Target) {
    let device = target.open();
    let stream = device.stream();
    let source = "
        KERNEL void sum(GLOBAL u32* parts, GLOBAL u32* finished, GLOBAL u32* total, u32 round) {
            if (local_id(0) != 0) return;
            parts[group_id(0)] = group_id(0) + round;
            memory_fence();
            if (atomic_add(finished, 1u) != group_count(0) - 1) return;
            memory_fence();
            for (u32 group = 0; group < group_count(0); group++) *total += ((GLOBAL volatile u32*)parts)[group];
        }";
    let sum = kernel(&device, source);
    let groups = if target.is_simulated() { 8 } else { 2000 };
    let mut parts = stream.zeros::<u32>(groups as usize).unwrap();
    for round in 0..20u32 {
        let [mut finished, mut total] = [(); 2].map(|()| stream.zeros::<u32>(1).unwrap());
        // SAFETY: each group has a part, and only the last one reads them.
        unsafe {
            stream.launch(
                &sum,
                Grid::new([groups as usize], [32]),
                (&mut parts, &mut finished, &mut total, round),
            )
        }
        .unwrap();
        assert_eq!(stream.get(&total, 0).unwrap(), (round..groups + round).sum::<u32>());
    }
}

// A fence that is too weak seldom shows in a result, so this case reads the fence macro's expansion.
fn an_opencl_fence_has_device_scope(target: &Target) -> Result<(), Skip> {
    if target.backend != "opencl" || target.is_simulated() {
        return Err(Skip("it is for OpenCL devices that offer such a fence"));
    }
    let device = target.open();
    let source = "
        #define QUOTE(text) #text
        #define EXPANDED(text) QUOTE(text)
        CONSTANT char FENCE[200] = EXPANDED(memory_fence());
        KERNEL void spell(GLOBAL u8* out) {
            for (u32 at = 0; at < 200; at++) out[at] = FENCE[at];
            memory_fence();
        }";
    let module = device.compile(source).unwrap();
    let stream = device.stream();
    let mut text = device.stream().zeros::<u8>(200).unwrap();
    // SAFETY: one item writes 200 bytes.
    unsafe { stream.launch(&module.kernel("spell").unwrap(), Grid::new([1], [1]), (&mut text,)) }
        .unwrap();
    let text = String::from_utf8(stream.download(&text).unwrap()).unwrap();
    if device.info().architecture().starts_with("sm_") {
        assert!(String::from_utf8_lossy(module.binary()).contains("membar.gl"));
    } else {
        assert!(text.contains("memory_scope_device"), "{text}");
    }
    Ok(())
}

fn a_kernel_with_a_fence_may_use_names_that_opencl_2_took(target: &Target) -> Result<(), Skip> {
    let device = target.open();
    let text = "KERNEL void k(GLOBAL u32* out) { u32 pipe = 3; memory_fence(); *out = pipe; }";
    if device.compile(text.replace("memory_fence();", "")).is_err() {
        return Err(Skip("the platform compiles every source as OpenCL C 2 or later"));
    }
    let stream = device.stream();
    let mut out = device.stream().zeros::<u32>(1).unwrap();
    // SAFETY: one item writes one element.
    unsafe { stream.launch(&kernel(&device, text), Grid::new([1], [1]), (&mut out,)) }.unwrap();
    assert_eq!(stream.get(&out, 0).unwrap(), 3);
    Ok(())
}

fn maths_agrees_with_rusts(target: &Target) {
    let device = target.open();
    let stream = device.stream();
    let module = device.compile(BUILTINS).unwrap();
    let one = Grid::new([1], [1]);
    let x = 0.375f64;
    let y = -2.5f64;
    let expected = [
        x.sqrt(),
        x.sqrt().recip(),
        x.cbrt(),
        x.exp(),
        x.exp2(),
        x.exp_m1(),
        x.ln(),
        x.log2(),
        x.log10(),
        x.ln_1p(),
        x.sin(),
        x.cos(),
        x.tan(),
        x.asin(),
        x.acos(),
        x.atan(),
        x.sinh(),
        x.cosh(),
        x.tanh(),
        x.asinh(),
        (-y).acosh(),
        x.atanh(),
        2.5,
        -3.0,
        -2.0,
        -2.0,
        -3.0,
        -2.0,
        x.powf(y),
        x.atan2(y),
        x.hypot(y),
        y % x,
        y,
        x,
        y,
        x,
        -x,
        x.mul_add(y, x),
        3.0,
        -x,
        1.0,
        6.0,
        std::f64::consts::PI,
        7.0,
    ];
    macro_rules! check {
        ($name:literal, $type:ident) => {
            let mut out = stream.zeros::<$type>(expected.len() + 1).unwrap();
            // SAFETY: there is an element for each result.
            unsafe {
                stream.launch(
                    &module.kernel($name).unwrap(),
                    one,
                    (x as $type, y as $type, &mut out),
                )
            }
            .unwrap();
            let wanted = expected.into_iter().chain([size_of::<$type>() as f64]);
            for (index, (got, wanted)) in
                stream.download(&out).unwrap().into_iter().zip(wanted).enumerate()
            {
                assert!(
                    (f64::from(got) / wanted - 1.0).abs() <= 16.0 * f64::from($type::EPSILON),
                    "{} {index}: {got} for {wanted}",
                    $name
                );
            }
        };
    }
    check!("maths_f32", f32);
    check!("maths_f64", f64);

    let mut out = stream.zeros::<u64>(13).unwrap();
    // SAFETY: there is an element for each result.
    unsafe {
        stream.launch(
            &module.kernel("bits").unwrap(),
            one,
            (7u32 << 20, 5u64 << 40, -9i32, &mut out),
        )
    }
    .unwrap();
    let lanes = device.info().lane_count() as u64;
    assert_eq!(
        stream.download(&out).unwrap(),
        [3, 2, 9, 21, 32, 49 << 8, 25 << 16, 9, -9i64 as u64, 1, 7 << 20, 1f64.to_bits(), lanes]
    );
}

fn shared_arrays_are_apart_and_as_large_as_the_kernel_allows(target: &Target) {
    let device = target.open();
    let stream = device.stream();
    let source = "
        KERNEL void sum(SHARED_ARRAY(u8) marks, SHARED_ARRAY(u32) words, u32 count, GLOBAL u32* total) {
            if (local_id(0) < 3) marks[local_id(0)] = 255;
            for (u32 at = local_id(0); at < count; at += local_size(0)) words[at] = at;
            group_barrier();
            u32 own = local_id(0) < 3 ? marks[2 - local_id(0)] : 0;
            for (u32 at = local_id(0); at < count; at += local_size(0)) own += words[count - 1 - at];
            atomic_add(total, own);
        }";
    let sum = kernel(&device, source);
    let most = (sum.max_shared_memory().min(256 << 10) - 32) / 4;
    assert!(
        target.backend != "cuda" || most * 4 > 48 << 10,
        "large shared memory was not opted into"
    );
    let launch = |count: usize| {
        let mut total = stream.zeros::<u32>(1)?;
        let args =
            (SharedArray::<u8>::new(3), SharedArray::<u32>::new(count), count as u32, &mut total);
        // SAFETY: the arrays have three and `count` elements.
        unsafe { stream.launch(&sum, Grid::new([1], [64]), args) }
            .and_then(|()| stream.get(&total, 0))
    };
    std::thread::scope(|scope| {
        for count in [0, 100, most] {
            scope.spawn(move || {
                (0..3).for_each(|_| {
                    assert_eq!(launch(count).unwrap(), 765 + (0..count as u32).sum::<u32>())
                })
            });
        }
    });
    for count in [sum.max_shared_memory() / 4 + 1, usize::MAX] {
        refused(
            launch(count),
            ErrorKind::InvalidGrid,
            &["bytes of shared memory", &sum.max_shared_memory().to_string()],
        );
    }
}

fn a_grid_for_more_than_2_to_the_32_items_reaches_the_last(target: &Target) -> Result<(), Skip> {
    target.only_on_request()?;
    let device = target.open();
    if target.name != "host" && device.info().kind() != DeviceKind::Gpu {
        return Err(Skip("it takes long on a CPU, so only the host runs it"));
    }
    let stream = device.stream();
    let len = (1usize << 32) + 5;
    let mark = kernel(
        &device,
        "KERNEL void mark(GLOBAL u32* ends, u64 n) { GRID_LOOP(i, n) if (i < 5 || i >= n - 5) ends[i < 5 ? i : 5 + n - 1 - i]++; }",
    );
    let mut ends = stream.zeros::<u32>(10).unwrap();
    // SAFETY: ten items touch an element each.
    unsafe { stream.launch(&mark, Grid::for_len(len), (&mut ends, len)) }.unwrap();
    assert_eq!(stream.download(&ends).unwrap(), [1; 10]);
    Ok(())
}

fn the_host_lets_one_warp_shuffle_and_reports_a_stray_barrier(target: &Target) -> Result<(), Skip> {
    if target.backend != "host" {
        return Err(Skip("only the host defines these results"));
    }
    let device = target.open();
    let source = "
        #include <math.h>
        KERNEL void first_warp(GLOBAL u32* out) {
            SHARED u32 last;
            DECLARE_LANES(lanes);
            if (local_id(0) < LANE_COUNT) last = shuffle_from(lanes, local_id(0), (u32)sqrtf(sqrt(2401.0f)));
            group_barrier();
            out[local_id(0)] = last;
        }
        KERNEL void stray(u32 item) { if (local_id(0) == item) group_barrier(); }";
    let module = device.compile(source).unwrap();
    let stream = device.stream();
    let grid = Grid::new([1], [64]);
    let mut out = stream.zeros::<u32>(64).unwrap();
    // SAFETY: each item has an element, and the host defines both.
    unsafe {
        stream.launch(&module.kernel("first_warp").unwrap(), grid, (&mut out,)).unwrap();
        assert_eq!(stream.download(&out).unwrap(), [7; 64]);
        stream.launch(&module.kernel("stray").unwrap(), grid, (3u32,)).unwrap();
    }
    refused(stream.synchronize(), ErrorKind::DeviceLost, &["barrier"]);
    Ok(())
}
