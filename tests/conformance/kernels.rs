//! Compiling and launching.

use gpu_runtime::{Buffer, ByValue, Device, ErrorKind, Grid, Kernel, KernelArg};
use gpu_tests::{Case, Skip, Stall, Target, cases};

use crate::refused;

const SAXPY: &str = "
KERNEL void saxpy(float a, GLOBAL const float* x, GLOBAL float* y, u64 n) {
    GRID_LOOP(i, n) y[i] += a * x[i];
}";

pub fn kernel(device: &Device, source: &str) -> Kernel {
    let module = device.compile(source).unwrap();
    module.kernel(module.kernel_names().next().unwrap()).unwrap()
}

#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
struct Line {
    slope: i64,
    offset: i32,
    count: u32,
}

pub const CASES: &[Case] = cases![
    saxpy_is_right_for_any_grid,
    views_at_any_offset_are_arguments,
    every_item_of_three_axes_runs_once,
    a_grid_for_an_extent_covers_it_with_little_to_spare,
    a_group_shares_memory_across_barriers,
    numbers_structs_and_null_arrive,
    subroutines_are_not_taken_for_kernels,
    bad_launches_are_refused_and_empty_ones_do_nothing,
    a_compile_error_shows_the_users_line,
    source_as_editors_save_it_compiles,
    an_unknown_kernel_lists_the_known,
    a_launch_keeps_its_module_loaded,
];

fn saxpy_is_right_for_any_grid(target: &Target) {
    let device = target.open();
    let stream = device.stream();
    let saxpy = kernel(&device, SAXPY);
    for n in [1, 255, 256, 257, 20_011] {
        let values: Vec<f32> = (0..=n).map(|i| i as f32).collect();
        let x = stream.upload(&values).unwrap();
        for grid in [Grid::for_len(n), Grid::new([1], [1]), Grid::new([7], [33])] {
            let mut y = stream.upload(&values).unwrap();
            // SAFETY: both buffers have more than n elements.
            unsafe { stream.launch(&saxpy, grid, (2.0f32, &x, &mut y, n as u64)) }.unwrap();
            let expected: Vec<f32> = (0..n).map(|i| 3.0 * i as f32).chain([n as f32]).collect();
            assert!(stream.download(&y).unwrap() == expected, "{n} on {grid:?}");
        }
    }
}

fn views_at_any_offset_are_arguments(target: &Target) {
    let device = target.open();
    let stream = device.stream();
    let saxpy = kernel(&device, SAXPY);
    let mut buffer = stream.upload(&[1.0f32, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0]).unwrap();
    let (x, mut y) = buffer.split_at_mut(3).unwrap();
    let mut y = y.slice_mut(1..).unwrap();
    let args = (10.0f32, x.slice(1..).unwrap(), y.slice_mut(..2).unwrap(), 2u64);
    // SAFETY: both views have two elements.
    unsafe { stream.launch(&saxpy, Grid::for_len(2), args) }.unwrap();
    assert_eq!(stream.download(&buffer).unwrap(), [1.0, 2.0, 3.0, 4.0, 25.0, 36.0, 7.0]);
}

fn every_item_of_three_axes_runs_once(target: &Target) {
    let device = target.open();
    let source = "
        KERNEL void ids(GLOBAL u32* out) {
            u64 at = (global_id(2) * global_size(1) + global_id(1)) * global_size(0) + global_id(0);
            u32 code = 0;
            for (u32 axis = 0; axis < 3; axis++) code = code * 100 + group_id(axis) * 10 + local_id(axis);
            atomic_add(&out[at], code + (group_count(1) == 3 && local_size(2) == 2 ? 1000000u : 0u));
        }";
    let ids = kernel(&device, source);
    let stream = device.stream();
    let mut out = stream.zeros::<u32>(10 * 9 * 8).unwrap();
    // SAFETY: there is an element for each item.
    unsafe { stream.launch(&ids, Grid::new([2, 3, 4], [5, 3, 2]), (&mut out,)) }.unwrap();
    let digits = |id: u32, size: u32| id / size * 10 + id % size;
    let code = |at: u32| {
        1_000_000 + digits(at % 10, 5) * 10_000 + digits(at / 10 % 9, 3) * 100 + digits(at / 90, 2)
    };
    assert_eq!(stream.download(&out).unwrap(), (0..720).map(code).collect::<Vec<_>>());
}

fn a_group_shares_memory_across_barriers(target: &Target) {
    let device = target.open();
    let sum = kernel(
        &device,
        "
            CONSTANT u32 WEIGHTS[2] = {1, 3};
            DEVICE u32 weigh(u32 value) { return value * WEIGHTS[value % 2]; }
            KERNEL void sum(GLOBAL const u32* values, GLOBAL u32* total) {
                SHARED u32 partial[64];
                partial[local_id(0)] = weigh(values[global_id(0)]);
                for (u32 step = 32; step > 0; step /= 2) {
                    group_barrier();
                    if (local_id(0) < step) partial[local_id(0)] += partial[local_id(0) + step];
                }
                if (local_id(0) == 0) atomic_add(total, partial[0]);
            }",
    );
    let stream = device.stream();
    let values = stream.upload(&(0..6400u32).collect::<Vec<_>>()).unwrap();
    let mut total = stream.zeros::<u32>(1).unwrap();
    // SAFETY: there is a value for each item, and a group has 64.
    unsafe { stream.launch(&sum, Grid::new([100], [64]), (&values, &mut total)) }.unwrap();
    assert_eq!(
        stream.download(&total).unwrap(),
        [(0..6400).map(|it| it * (1 + it % 2 * 2)).sum::<u32>()]
    );
}

fn numbers_structs_and_null_arrive(target: &Target) {
    let device = target.open();
    let source = "
        typedef struct { i64 slope; i32 offset; u32 count; } Line;
        KERNEL void echo(i8 a, u8 b, i16 c, u16 d, i32 e, u32 f, i64 g, u64 h, float i, Line line,
                         GLOBAL const i64* maybe, GLOBAL i64* out) {
            i64 all[] = {a, b, c, d, e, f, g, (i64)h, (i64)(i * 2), line.slope * line.count + line.offset};
            for (u32 at = 0; at < 10; at++) out[at] = all[at];
            out[10] = maybe ? *maybe : -1;
        }";
    let echo = kernel(&device, source);
    let stream = device.stream();
    let line = ByValue(Line { slope: 1 << 40, offset: -3, count: 2 });
    let some = stream.upload(&[42i64]).unwrap();
    let mut expected = [-1, 200, -3, 40_000, -5, 3 << 30, -7 << 40, 8 << 40, 19, (2 << 40) - 3, -1];
    let mut out = stream.zeros::<i64>(11).unwrap();
    let one = Grid::new([1], [1]);
    let args = (
        -1i8,
        200u8,
        -3i16,
        40_000u16,
        -5i32,
        3u32 << 30,
        -7i64 << 40,
        8u64 << 40,
        9.5f32,
        line,
        None::<&Buffer<i64>>,
        &mut out,
    );
    let (a, b, c, d, e, f, g, h, i, ..) = args;
    // SAFETY: `out` has eleven elements, and `Line` has the kernel's layout.
    unsafe { stream.launch(&echo, one, args) }.unwrap();
    assert_eq!(stream.download(&out).unwrap(), expected);

    let built: &[&dyn KernelArg] =
        &[&a, &b, &c, &d, &e, &f, &g, &h, &i, &line, &Some(&some), &&mut out];
    // SAFETY: as above.
    unsafe { stream.launch(&echo, one, built) }.unwrap();
    expected[10] = 42;
    assert_eq!(stream.download(&out).unwrap(), expected);
}

fn subroutines_are_not_taken_for_kernels(target: &Target) {
    let device = target.open();
    let module = device
        .compile(
            "
            DEVICE __attribute__((noinline)) u64 divide(u64 a, u64 b) { return a / b; }
            KERNEL void quotients(GLOBAL u64* whole, GLOBAL float* real) {
                whole[0] = divide(whole[0], whole[1]);
                real[0] /= real[1];
            }",
        )
        .unwrap();
    assert_eq!(module.kernel_names().collect::<Vec<_>>(), ["quotients"]);
    let stream = device.stream();
    let mut whole = stream.upload(&[7u64 << 50, 7 << 10]).unwrap();
    let mut real = stream.upload(&[3.0f32, 2.0]).unwrap();
    // SAFETY: one item touches two elements of each.
    unsafe {
        stream.launch(
            &module.kernel("quotients").unwrap(),
            Grid::new([1], [1]),
            (&mut whole, &mut real),
        )
    }
    .unwrap();
    assert_eq!(
        (stream.download(&whole).unwrap()[0], stream.download(&real).unwrap()[0]),
        (1 << 40, 1.5)
    );
}

fn bad_launches_are_refused_and_empty_ones_do_nothing(target: &Target) {
    let device = target.open();
    let stream = device.stream();
    let saxpy = kernel(&device, SAXPY);
    let grid = Grid::for_len(1);
    let x = stream.upload(&[1.0f32]).unwrap();
    let mut y = stream.upload(&[1.0f32]).unwrap();
    let bytes = x.cast::<u8>().unwrap();
    let other = target.open().stream();
    let foreign = other.upload(&[1.0f32]).unwrap();
    let mismatch = ErrorKind::ArgumentMismatch;
    let too_many = saxpy.max_group_size() + 1;
    // SAFETY: every buffer has one float, and n is one.
    unsafe {
        refused(
            stream.launch(&saxpy, grid, (2.0f32, &x, &mut y)),
            mismatch,
            &["saxpy", "takes 4", "given 3"],
        );
        refused(
            stream.launch(&saxpy, grid, (2.0, &x, &mut y, 1u64)),
            mismatch,
            &["parameter 1", "float", "f64"],
        );
        refused(
            stream.launch(&saxpy, grid, (2.0f32, &x, &mut y, 1u32)),
            mismatch,
            &["parameter 4", "u32"],
        );
        refused(
            stream.launch(&saxpy, grid, (2.0f32, 0u64, &mut y, 1u64)),
            mismatch,
            &["parameter 2", "a value"],
        );
        refused(
            stream.launch(&saxpy, grid, (2.0f32, bytes, &mut y, 1u64)),
            mismatch,
            &["a buffer of u8"],
        );
        refused(
            stream.launch(&saxpy, grid, (2.0f32, &foreign, &mut y, 1u64)),
            ErrorKind::WrongDevice,
            &[],
        );
        refused(
            other.launch(&saxpy, grid, (2.0f32, &x, &mut y, 1u64)),
            ErrorKind::WrongDevice,
            &["saxpy"],
        );
        for grid in [
            Grid::new([1], [too_many]),
            Grid::new([1, 1], [too_many / 2 + 1, 2]),
            Grid::new([1, 1 << 32], [1, 1]),
        ] {
            refused(
                stream.launch(&saxpy, grid, (2.0f32, &x, &mut y, 1u64)),
                ErrorKind::InvalidGrid,
                &["allows"],
            );
        }
        for grid in [Grid::for_len(0), Grid::new([0], [64])] {
            stream.launch(&saxpy, grid, (2.0f32, &x, &mut y, 1u64)).unwrap();
        }
        stream.launch(&saxpy, grid, (2.0f32, x.slice(1..).unwrap(), &mut y, 0u64)).unwrap();
    }
    assert_eq!(stream.download(&y).unwrap(), [1.0]);
}

fn a_compile_error_shows_the_users_line(target: &Target) {
    let device = target.open();
    let source = "// one\nKERNEL void k(GLOBAL int* p) {\n    p[0] = undeclared;\n}";
    let log = refused(device.compile(source), ErrorKind::Compile, &["undeclared"]);
    assert!(log.contains("kernel.c:3") || log.contains("kernel.c(3)"), "{log}");
    refused(device.compile("// one\n\0"), ErrorKind::Compile, &["line 2", "NUL"]);
    assert_eq!(kernel(&device, SAXPY).name(), "saxpy");
}

fn source_as_editors_save_it_compiles(target: &Target) {
    let saved = format!(
        "\u{feff}// größe → 大小\r\n{}\r\n// no final newline",
        SAXPY.replace('\n', "\r\n")
    );
    assert_eq!(kernel(&target.open(), &saved).name(), "saxpy");
}

fn an_unknown_kernel_lists_the_known(target: &Target) {
    let device = target.open();
    let source = "
        DEVICE int helper() { return 1; }
        KERNEL void two(int a) {}
        KERNEL void one(int a) {}";
    let module = device.compile(source).unwrap();
    refused(module.kernel("three"), ErrorKind::NotFound, &["`three`", "one, two"]);
    refused(device.compile("").unwrap().kernel("k"), ErrorKind::NotFound, &["no KERNEL"]);
}

fn a_launch_keeps_its_module_loaded(target: &Target) -> Result<(), Skip> {
    let (builder, probe) = target.probed();
    let device = builder.open().unwrap();
    let stream = device.stream();
    let saxpy = kernel(&device, SAXPY);
    let x = stream.upload(&[2.0f32]).unwrap();
    let mut y = stream.upload(&[1.0f32]).unwrap();
    let stall = Stall::new(&stream)?;
    // SAFETY: both buffers have one element.
    unsafe { stream.launch(&saxpy, Grid::for_len(1), (3.0f32, &x, &mut y, 1u64)) }.unwrap();
    drop((saxpy, x));
    assert_eq!(probe.calls("unload"), 0);
    stall.release();
    stream.synchronize().unwrap();
    assert_eq!((probe.calls("unload"), stream.download(&y).unwrap()), (1, vec![7.0]));
    Ok(())
}

fn a_grid_for_an_extent_covers_it_with_little_to_spare(target: &Target) {
    let device = target.open();
    let stream = device.stream();
    let source = "
        KERNEL void count(GLOBAL u32* visits, GLOBAL u64* items, u64 width, u64 height, u64 depth) {
            const u64 x = global_id(0), y = global_id(1), z = global_id(2);
            if (x < width && y < height && z < depth) visits[(z * height + y) * width + x]++;
            if (x + y + z == 0) *items = global_size(0) * global_size(1) * global_size(2);
        }";
    let count = kernel(&device, source);
    // The last has more rows than a grid may have groups.
    let tall = if target.is_simulated() { 700 } else { 70_000 };
    for extent in [[301, 29, 1], [3, 5, 70], [5, 0, 2], [33, tall, 1]] {
        let len = extent.iter().product();
        let mut visits = stream.zeros::<u32>(len).unwrap();
        let mut items = stream.zeros::<u64>(1).unwrap();
        // SAFETY: the kernel writes only the elements inside the extent.
        unsafe {
            stream.launch(
                &count,
                Grid::for_extent(extent),
                (&mut visits, &mut items, extent[0], extent[1], extent[2]),
            )
        }
        .unwrap();
        assert!(stream.download(&visits).unwrap() == vec![1; len], "{extent:?}");
        assert!(stream.get(&items, 0).unwrap() <= 4 * len as u64, "{extent:?}");
    }
}
