//! The runtime's own kernel headers: `<gpu/group.h>`, `<gpu/half.h>`, `<gpu/vector.h>` and `<gpu/random.h>`.

use std::fmt::Debug;
use std::ops::Add;

use gpu_runtime::{ErrorKind, Grid, Module, Pod, Source, Stream};
use gpu_tests::{Case, Skip, Target, cases};
use half::{bf16, f16};

use crate::{noise, refused};

const GROUP: &str = include_str!("../kernels/group.c");
const FORMATS: &str = include_str!("../kernels/formats.c");

pub const CASES: &[Case] = cases![
    groups_and_lone_warps_reduce_scan_broadcast_and_vote,
    the_other_ways_to_run_a_group_give_the_same_results,
    a_release_store_publishes_to_an_acquire_load,
    sixteen_bit_floats_convert_as_the_half_crates_do,
    a_launch_checks_the_format_and_alignment_of_halves_and_vectors,
    philox_gives_its_published_vectors_and_the_right_distributions,
];

/// One item, a last warp that is not full, three axes, and several whole warps.
const SHAPES: [[usize; 3]; 4] = [[1, 1, 1], [107, 1, 1], [7, 5, 3], [256, 1, 1]];
const GROUPS: usize = 3;

/// Returns numbers from -100 to 99, whose sums are exact in every type.
fn small_numbers(len: usize) -> Vec<i32> {
    noise(len, 5).into_iter().map(|byte| i32::from(byte % 200) - 100).collect()
}

/// Returns the ten results that group.c gives each item of a warp or a group. `limits` are the type's.
fn expected<T>(values: &[T], from: usize, limits: [T; 2]) -> Vec<T>
where
    T: Pod + PartialOrd + Add<Output = T>,
{
    let [lowest, highest] = limits;
    let operations = [
        (T::zeroed(), T::add as fn(T, T) -> T),
        (highest, |a, b| if b < a { b } else { a }),
        (lowest, |a, b| if a < b { b } else { a }),
    ];
    let of_item = |item: usize| {
        let results = operations.map(|(none, combine)| {
            [item + 1, item, values.len()]
                .map(|count| values[..count].iter().copied().fold(none, combine))
        });
        [results.as_flattened(), &[values[from]]].concat()
    };
    (0..values.len()).flat_map(of_item).collect()
}

struct Suite {
    stream: Stream,
    module: Module,
    warp_size: usize,
}

impl Suite {
    fn new(target: &Target, source: Source) -> Self {
        let device = target.open();
        let stream = device.stream();
        let module = device.compile(source).unwrap();
        let mut size = stream.zeros::<u32>(1).unwrap();
        // SAFETY: one item writes one element.
        unsafe {
            stream.launch(&module.kernel("warp_size").unwrap(), Grid::new([1], [1]), (&mut size,))
        }
        .unwrap();
        Self { warp_size: stream.get(&size, 0).unwrap() as usize, stream, module }
    }

    fn check_type<T>(&self, name: &str, shape: [usize; 3], convert: fn(i32) -> T, limits: [T; 2])
    where
        T: Pod + PartialOrd + Add<Output = T> + Debug,
    {
        let items = shape.iter().product::<usize>();
        let values: Vec<T> = small_numbers(GROUPS * items).into_iter().map(convert).collect();
        let run = |kernel: String, from: usize| {
            let mut out = self.stream.zeros::<T>(10 * values.len()).unwrap();
            let args = (&self.stream.upload(&values).unwrap(), &mut out, from as u32);
            // SAFETY: each item has one value and ten results, and every warp has the lane `from`.
            unsafe {
                self.stream.launch(
                    &self.module.kernel(&kernel).unwrap(),
                    Grid::new([GROUPS, 1, 1], shape),
                    args,
                )
            }
            .unwrap();
            self.stream.download(&out).unwrap()
        };
        let of_groups = values.chunks(items).flat_map(|group| expected(group, items / 2, limits));
        assert_eq!(
            run(format!("group_{name}"), items / 2),
            of_groups.collect::<Vec<_>>(),
            "{name} {shape:?}"
        );

        let lane = 3 % self.warp_size;
        let warps = values.chunks(items).flat_map(|group| group.chunks(self.warp_size).enumerate());
        let of_warps = warps.flat_map(|(index, warp)| match index % 2 {
            0 => vec![T::zeroed(); 10 * warp.len()],
            _ => expected(warp, lane, limits),
        });
        assert_eq!(
            run(format!("odd_warps_{name}"), lane),
            of_warps.collect::<Vec<_>>(),
            "{name} {shape:?}"
        );
    }

    fn check_votes(&self, shape: [usize; 3]) {
        let items = shape.iter().product::<usize>();
        let values = small_numbers(GROUPS * items);
        let mut out = self.stream.zeros::<u64>(6 * values.len()).unwrap();
        let args = (&self.stream.upload(&values).unwrap(), &mut out);
        // SAFETY: each item has one value and six results.
        unsafe {
            self.stream.launch(
                &self.module.kernel("votes").unwrap(),
                Grid::new([GROUPS, 1, 1], shape),
                args,
            )
        }
        .unwrap();
        let ballot = |all: &[i32]| {
            all.iter().take(64).rev().fold(0, |bits, it| bits << 1 | u64::from(it & 4 != 0))
        };
        let mut expected = Vec::new();
        for group in values.chunks(items) {
            for warp in group.chunks(self.warp_size) {
                let results = [
                    ballot(warp),
                    warp.iter().any(|&it| it > 90).into(),
                    warp.iter().all(|&it| it > -90).into(),
                    ballot(group.get(64..).unwrap_or_default()),
                    group.iter().any(|&it| it > 98).into(),
                    group.iter().all(|&it| it > -99).into(),
                ];
                expected.extend(results.repeat(warp.len()));
            }
        }
        assert_eq!(self.stream.download(&out).unwrap(), expected, "{shape:?}");
    }

    fn check_many_scans(&self) {
        let mut out = self.stream.zeros::<u32>(2 * 70).unwrap();
        // SAFETY: each item has an element.
        unsafe {
            self.stream.launch(
                &self.module.kernel("many_scans").unwrap(),
                Grid::new([2], [70]),
                (&mut out, 150u32),
            )
        }
        .unwrap();
        let mut expected = [1u32; 70];
        for _ in 0..150 {
            (1..70).for_each(|at| expected[at] = expected[at].wrapping_add(expected[at - 1]));
        }
        assert_eq!(self.stream.download(&out).unwrap(), expected.repeat(2));
    }
}

fn groups_and_lone_warps_reduce_scan_broadcast_and_vote(target: &Target) -> Result<(), Skip> {
    target.needs_own_compiler()?;
    let suite = Suite::new(target, Source::new(GROUP));
    for shape in SHAPES {
        suite.check_type("i32", shape, |it| it, [i32::MIN, i32::MAX]);
    }
    // PoCL compiles a kernel again for each shape, so the rest get one.
    suite.check_type("u64", SHAPES[2], |it| ((it + 100) as u64) << 30, [0, u64::MAX]);
    suite.check_type("f32", SHAPES[1], |it| it as f32 / 4.0, [f32::NEG_INFINITY, f32::INFINITY]);
    suite.check_votes(SHAPES[1]);
    suite.check_many_scans();
    Ok(())
}

/// The macros choose the host's fibers for CPUs other than x86-64, and OpenCL's algorithm for GPUs.
fn the_other_ways_to_run_a_group_give_the_same_results(target: &Target) -> Result<(), Skip> {
    let option = match target.name {
        "host" => "-DGPU_HOST_PORTABLE_FIBERS",
        "opencl" => "-DGPU_SEGMENTS=32u",
        _ => return Err(Skip("it has one way")),
    };
    let suite = Suite::new(target, Source::new(GROUP).option(option));
    suite.check_type("i32", SHAPES[2], |it| it, [i32::MIN, i32::MAX]);
    suite.check_many_scans();
    Ok(())
}

fn a_release_store_publishes_to_an_acquire_load(target: &Target) {
    let Suite { stream, module, .. } = Suite::new(target, Source::new(GROUP));
    let groups = if target.is_simulated() { 1 } else { 1000 };
    let mut tickets = stream.zeros::<u32>(1).unwrap();
    let mut flags = stream.zeros::<u32>(groups).unwrap();
    let mut sums = stream.zeros::<u64>(groups).unwrap();
    // SAFETY: each group has a flag and a sum, and waits only for one that has started.
    unsafe {
        stream.launch(
            &module.kernel("chain").unwrap(),
            Grid::new([groups], [1]),
            (&mut tickets, &mut flags, &mut sums),
        )
    }
    .unwrap();
    assert!(
        stream
            .download(&sums)
            .unwrap()
            .into_iter()
            .eq((0..groups as u64).map(|it| it * (it + 1) / 2))
    );
}

fn sixteen_bit_floats_convert_as_the_half_crates_do(target: &Target) -> Result<(), Skip> {
    target.needs_own_compiler()?;
    let device = target.open();
    let stream = device.stream();
    let stride = if target.is_simulated() { 64 } else { 1 };
    let bits: Vec<u16> = (0..=u16::MAX).step_by(stride).collect();
    // Every value of both types, the ties above them, and the floats next to those.
    let around = |bits: u32, tie: u32| {
        [bits, bits + tie - 1, bits + tie, bits + tie + 1].map(f32::from_bits)
    };
    let near = |&it: &u16| {
        [
            around(f16::from_bits(it).to_f32().to_bits(), 1 << 12),
            around(u32::from(it) << 16, 1 << 15),
        ]
    };
    let floats: Vec<f32> = bits.iter().flat_map(near).flatten().collect();
    let is_same = |a: f32, b: f32| a.to_bits() == b.to_bits() || a.is_nan() && b.is_nan();

    // The macro chooses the conversions for a CPU that has no instructions for them.
    for source in [Source::new(FORMATS), Source::new(FORMATS).define("GPU_SOFT_F16", 1)] {
        let module = device.compile(source).unwrap();
        let all = stream.upload(&bits).unwrap();
        let mut wide = stream.zeros::<[f32; 2]>(bits.len()).unwrap();
        let mut halves = stream.zeros::<f16>(floats.len()).unwrap();
        let mut brains = stream.zeros::<bf16>(floats.len()).unwrap();
        // SAFETY: each item has an element of each buffer.
        unsafe {
            stream
                .launch(
                    &module.kernel("widen").unwrap(),
                    Grid::new([bits.len() / 64], [64]),
                    (&all, &all, &mut wide),
                )
                .unwrap();
            let args = (&stream.upload(&floats).unwrap(), &mut halves, &mut brains);
            stream
                .launch(
                    &module.kernel("narrow").unwrap(),
                    Grid::new([floats.len() / 64], [64]),
                    args,
                )
                .unwrap();
        }
        for (&bits, [half, brain]) in bits.iter().zip(stream.download(&wide).unwrap()) {
            assert!(
                is_same(half, f16::from_bits(bits).into())
                    && is_same(brain, bf16::from_bits(bits).into()),
                "{bits:#x}"
            );
        }
        let narrowed =
            stream.download(&halves).unwrap().into_iter().zip(stream.download(&brains).unwrap());
        for (&value, (half, brain)) in floats.iter().zip(narrowed) {
            assert!(is_same(half.into(), f16::from_f32(value).into()), "{value:e} gave {half}");
            assert!(is_same(brain.into(), bf16::from_f32(value).into()), "{value:e} gave {brain}");
        }
    }
    Ok(())
}

fn a_launch_checks_the_format_and_alignment_of_halves_and_vectors(target: &Target) {
    let device = target.open();
    let stream = device.stream();
    let scale = device.compile(FORMATS).unwrap().kernel("scale").unwrap();
    let one = Grid::new([1], [1]);
    let halves = stream.upload(&[[1.0, 2.0, 3.0, 4.0].map(f16::from_f32)]).unwrap();
    let brains = stream.zeros::<[bf16; 4]>(1).unwrap();
    let mut out = stream.zeros::<[f32; 4]>(1).unwrap();
    let factor = f16::from_f32(0.5);
    // SAFETY: the one item touches the one element of each buffer.
    unsafe {
        stream.launch(&scale, one, (factor, &halves, &mut out)).unwrap();
        refused(
            stream.launch(&scale, one, (bf16::ONE, &halves, &mut out)),
            ErrorKind::ArgumentMismatch,
            &["parameter 1", "made of f16"],
        );
        refused(
            stream.launch(&scale, one, (factor, &brains, &mut out)),
            ErrorKind::ArgumentMismatch,
            &["parameter 2", "made of f16"],
        );
        let floats = stream.zeros::<f32>(8).unwrap();
        if let Some(address) = floats.as_view().device_address() {
            let misaligned = (address + 4) as *mut [f32; 4];
            refused(
                stream.launch(&scale, one, (factor, &halves, misaligned)),
                ErrorKind::Misaligned,
                &["16 bytes"],
            );
        }
    }
    assert_eq!(stream.download(&out).unwrap(), [[0.5, 1.0, 1.5, 2.0]]);
}

fn philox_gives_its_published_vectors_and_the_right_distributions(target: &Target) {
    // The known-answer tests of Random123, the authors' library: a counter, a key and the result.
    let known: [([u32; 4], [u32; 2], [u32; 4]); 3] = [
        ([0; 4], [0; 2], [0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8]),
        ([!0; 4], [!0; 2], [0x408f276d, 0x41c83b0e, 0xa20bc7c6, 0x6d5451fd]),
        (
            [0x243f6a88, 0x85a308d3, 0x13198a2e, 0x03707344],
            [0xa4093822, 0x299f31d0],
            [0xd16cfe09, 0x94fdcceb, 0x5001e420, 0x24126ea1],
        ),
    ];
    let device = target.open();
    let stream = device.stream();
    let module = device.compile(FORMATS).unwrap();
    let mut counters = stream.upload(&known.map(|it| it.0)).unwrap();
    let keys = stream.upload(&known.map(|it| it.1)).unwrap();
    let count = 4096;
    let mut bits = stream.zeros::<[u32; 4]>(count).unwrap();
    let mut drawn = stream.zeros::<[f32; 4]>(count).unwrap();
    // SAFETY: each item has an element of each buffer.
    unsafe {
        stream
            .launch(&module.kernel("philox").unwrap(), Grid::new([1], [3]), (&mut counters, &keys))
            .unwrap();
        let args = (
            0x299f31d0_a4093822_u64,
            0x03707344_13198a2e_u64,
            0x85a308d3_243f6a88_u64,
            &mut bits,
            &mut drawn,
        );
        stream
            .launch(&module.kernel("sample").unwrap(), Grid::new([count / 64], [64]), args)
            .unwrap();
    }
    assert_eq!(stream.download(&counters).unwrap(), known.map(|it| it.2));
    assert_eq!(stream.get(&bits, 0).unwrap(), known[2].2);
    let drawn = stream.download(&drawn).unwrap();
    for (column, (mean, mean_square)) in
        [(0.0, 1.0), (0.0, 1.0), (0.5, 1.0 / 3.0), (0.5, 1.0 / 3.0)].into_iter().enumerate()
    {
        let moment =
            |power| drawn.iter().map(|it| it[column].powi(power)).sum::<f32>() / count as f32;
        assert!(
            (moment(1) - mean).abs() < 0.06 * mean_square
                && (moment(2) / mean_square - 1.0).abs() < 0.08,
            "{column}"
        );
    }
}
