//! What every algorithm has in common: graphs, ordering, bad arguments and a lack of memory.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use gpu_algorithms::__private::Form;
use gpu_algorithms::{Algorithms, Matrix, Operator, Predicate, SortOptions};
use gpu_runtime::{Buffer, DeviceKind, Enqueue, ErrorKind, RawMemory, Result, Stream};
use gpu_tests::{Case, Skip, Stall, Target, cases, let_mistakes_show};

use super::{Setting, in_own_form, samples};
use crate::refused;

pub const CASES: &[Case] = cases![
    a_graph_replays_a_group_by_on_new_data,
    a_call_waits_for_another_streams_write_but_the_host_does_not,
    lengths_and_ranges_that_do_not_fit_are_refused,
    an_output_that_overlaps_an_input_is_refused,
    a_bad_expression_gives_the_compilers_log,
    the_kernels_compile_without_warnings,
    a_sort_that_runs_out_of_memory_leaves_its_input,
    a_sort_stays_in_bounds_while_a_graph_changes_its_keys,
];

const GROUPS: usize = 50;

/// The buffers of a pipeline that sums random values by random keys, and sums those that are above a limit.
struct Pipeline {
    seed: Buffer<u64>,
    keys: Buffer<u32>,
    values: Buffer<f32>,
    distinct: Buffer<u32>,
    sums: Buffer<f32>,
    counts: Buffer<u64>,
    /// The sum of the squares of `sums`, and the sum of the values that are above 1.
    totals: Buffer<f32>,
}

impl Pipeline {
    fn new(stream: &Stream, len: usize) -> Result<Self> {
        Ok(Self {
            seed: stream.upload(&[1])?,
            keys: stream.alloc(len)?,
            values: stream.alloc(len)?,
            distinct: stream.alloc(GROUPS)?,
            sums: stream.alloc(GROUPS)?,
            counts: stream.alloc(GROUPS)?,
            totals: stream.alloc(2)?,
        })
    }

    fn enqueue(&mut self, target: &impl Enqueue) -> Result<()> {
        let Self { seed, keys, values, distinct, sums, counts, totals } = self;
        let mut count = target.alloc(1)?;
        let mut choices = target.alloc::<u32>(keys.len())?;
        let mut table = target.alloc::<f32>(3)?;
        target.fill(&mut table, 1.0).and_then(|()| target.fill(&mut table.slice_mut(2..)?, 2.0))?;
        target.fill_uniform(keys, 0..GROUPS as u32, &*seed)?;
        target.fill_uniform(&mut choices, 0..3, 7)?;
        target.gather_into(values, &mut count, &table, &choices)?;
        target.histogram(counts, keys, 0..GROUPS as u32)?;
        target.sort_by_key(keys, values)?;
        target.reduce_by_key_into(distinct, sums, &mut count, keys, values, &Operator::sum())?;
        let row = Matrix::new(&*sums, 1, GROUPS);
        target.gemm(Matrix::new(totals.slice_mut(..1)?, 1, 1), row, row.transposed(), 1.0, 0.0)?;
        let mut high = target.zeros::<f32>(values.len())?;
        // SAFETY: the expression only compares its arguments.
        let above = unsafe { Predicate::new("x > argument") };
        target.select_if_into(&mut high, &mut count, values, &above.with_argument(1.0))?;
        target.sum_rows(&mut totals.slice_mut(1..)?, &high, high.len())
    }

    /// Checks the results against the sorted pairs, and returns the sums.
    fn check(&self, stream: &Stream) -> Vec<f32> {
        let (keys, values) =
            (stream.download(&self.keys).unwrap(), stream.download(&self.values).unwrap());
        let (mut sums, mut counts) = (vec![0f32; GROUPS], vec![0; GROUPS]);
        for (&key, value) in keys.iter().zip(&values) {
            sums[key as usize] += value;
            counts[key as usize] += 1;
        }
        assert!(keys.is_sorted() && values.iter().all(|it| [1.0, 2.0].contains(it)));
        assert_eq!(
            stream.download(&self.distinct).unwrap(),
            (0..GROUPS as u32).collect::<Vec<_>>()
        );
        assert_eq!(stream.download(&self.sums).unwrap(), sums);
        assert_eq!(stream.download(&self.counts).unwrap(), counts);
        let totals = stream.download(&self.totals).unwrap();
        assert!((totals[0] / sums.iter().map(|it| it * it).sum::<f32>() - 1.0).abs() < 1e-5);
        assert_eq!(totals[1], values.iter().filter(|&&it| it > 1.0).sum::<f32>());
        sums
    }
}

fn a_graph_replays_a_group_by_on_new_data(target: &Target) -> Result<(), Skip> {
    target.needs_speed()?;
    target.only_on_request()?;
    in_own_form(target, |Setting { stream, max_len, .. }| {
        let mut pipeline = Pipeline::new(stream, *max_len).unwrap();
        pipeline.enqueue(stream).unwrap();
        let direct = pipeline.check(stream);

        let builder = stream.new_graph();
        pipeline.enqueue(&builder).unwrap();
        let graph = builder.build().unwrap();
        for seed in [2, 1, 3] {
            stream.fill(&mut pipeline.seed, seed).and_then(|()| stream.replay(&graph)).unwrap();
            assert_eq!(pipeline.check(stream) == direct, seed == 1);
        }
    })
}

fn a_call_waits_for_another_streams_write_but_the_host_does_not(
    target: &Target,
) -> Result<(), Skip> {
    target.needs_speed()?;
    target.only_on_request()?;
    let device = target.open();
    let [writer, stream] = [(); 2].map(|()| device.new_stream().unwrap());
    let mut pipeline = Pipeline::new(&stream, 70_000).unwrap();
    // The first run loads the kernels and fills the pool, either of which may wait for the whole device.
    pipeline.enqueue(&stream).unwrap();
    let with_seed_1 = pipeline.check(&stream);
    writer.fill(&mut pipeline.seed, 2).and_then(|()| writer.synchronize()).unwrap();

    let stall = Stall::new(&writer)?;
    writer.fill(&mut pipeline.seed, 1).and_then(|()| pipeline.enqueue(&stream)).unwrap();
    let_mistakes_show();
    assert!(!stream.is_idle().unwrap());
    stall.release();
    assert_eq!(pipeline.check(&stream), with_seed_1);
    Ok(())
}

fn lengths_and_ranges_that_do_not_fit_are_refused(target: &Target) -> Result<(), Skip> {
    use ErrorKind::{InvalidValue, LengthMismatch};
    in_own_form(target, |setting| {
        let stream = &setting.stream;
        let (five, six) = (&stream.zeros::<u32>(5).unwrap(), &stream.zeros::<u32>(6).unwrap());
        let (mut placed, mut wide, mut floats) =
            (setting.output::<u32>(4, 0), setting.output::<u64>(2, 0), setting.output::<f32>(4, 0));
        let (out, counts, reals) =
            (&mut placed.view_mut(), &mut wide.view_mut(), &mut floats.view_mut());

        refused(
            stream.sum_rows(out, six, 2),
            LengthMismatch,
            &["6 elements", "row of 2", "the 4 in `out`"],
        );
        refused(stream.sum_rows(out, six, usize::MAX), LengthMismatch, &["6 elements"]);
        refused(stream.inclusive_sum(out, five), LengthMismatch, &["`out` has 4", "`x` has 5"]);
        refused(stream.convert(reals, five), LengthMismatch, &["`out` has 4", "`x` has 5"]);
        refused(stream.select(out, five, six), LengthMismatch, &["`flags` has 6", "`x` has 5"]);
        refused(
            stream.select_into(out, counts, five, five),
            LengthMismatch,
            &["`count` has 2", "must have 1"],
        );
        refused(stream.gather(out, five, six), LengthMismatch, &["`out` has 4", "`indices` has 6"]);
        refused(
            stream.run_lengths(out, counts, five),
            LengthMismatch,
            &["`lengths` has 2", "`out_keys` has 4"],
        );
        refused(
            stream.sort_by_key(out, counts),
            LengthMismatch,
            &["`values` has 2", "`keys` has 4"],
        );
        for row_len in [0, 3] {
            refused(
                stream.sort_with(out, SortOptions::new().rows(row_len)),
                LengthMismatch,
                &["4 elements", &format!("rows of {row_len}")],
            );
        }
        refused(
            stream.fill_uniform(out, .., &stream.zeros::<u64>(2).unwrap()),
            LengthMismatch,
            &["`seed` has 2"],
        );

        let (low, high) = (1, 5);
        refused(stream.histogram(counts, five, high..high), InvalidValue, &["5..5 is empty"]);
        refused(stream.histogram(counts, five, high..=low), InvalidValue, &["5..=1 is empty"]);
        refused(stream.fill_uniform(out, ..0, 1), InvalidValue, &["..0 is empty"]);
        refused(
            stream.histogram(&mut counts.slice_mut(..0).unwrap(), five, ..),
            InvalidValue,
            &["0 bins"],
        );
        refused(stream.histogram(counts, reals, 1.0..=1.0), InvalidValue, &["too narrow"]);
        refused(stream.fill_uniform(reals, -0.0..0.0, 1), InvalidValue, &["is empty"]);
        refused(stream.fill_uniform(reals, 0.0.., 1), InvalidValue, &["no finite width"]);
        for range in [0.0..f32::NAN, f32::NEG_INFINITY..0.0, f32::MIN..f32::MAX] {
            refused(stream.fill_uniform(reals, range, 1), InvalidValue, &["no finite width"]);
        }
        refused(stream.fill_normal(reals, 0.0, -1.0, 1), InvalidValue, &["-1"]);
        refused(stream.fill_normal(reals, f64::NAN, 1.0, 1), InvalidValue, &["NaN"]);

        let foreign = target.open().stream().zeros::<u32>(4).unwrap();
        refused(stream.inclusive_sum(out, &foreign), ErrorKind::WrongDevice, &[]);
        refused(stream.histogram(counts, &foreign, ..), ErrorKind::WrongDevice, &[]);
        placed.assert_is(&[], "refused");
        floats.assert_is(&[], "refused");
        wide.assert_is(&[], "refused");
    })
}

fn an_output_that_overlaps_an_input_is_refused(target: &Target) {
    let stream = target.open().stream();
    let numbers: Vec<f32> = (0..12u8).map(f32::from).collect();
    let mut whole = stream.upload(&numbers).unwrap();
    let loan = whole.as_view_mut().lend_mut().unwrap();
    let adopt = |first: usize| {
        let memory = match (loan.span().device_ptr() as u64, loan.span().cl_mem()) {
            (0, Some((object, offset))) => RawMemory::ClMem(object as usize, offset + 4 * first),
            (address, _) => RawMemory::Address(address + 4 * first as u64),
        };
        // SAFETY: the memory is on loan until after the buffers are dropped, and no work on it is enqueued.
        unsafe { stream.adopt::<f32>(memory, 4, ()) }.unwrap()
    };
    let (mut out, mut x, apart) = (adopt(0), adopt(3), adopt(4));
    assert!(!out.as_view().overlaps(&apart.as_view()));
    let indices = stream.zeros::<u32>(4).unwrap();
    let overlap = |result: Result<()>, names: &str| refused(result, ErrorKind::Overlap, &[names]);
    overlap(stream.sum_rows(&mut out, &x, 1), "`out` overlaps `x`");
    overlap(stream.exclusive_sum(&mut out, &x), "`out` overlaps `x`");
    overlap(stream.convert(&mut out, &x), "`out` overlaps `x`");
    overlap(stream.select(&mut out, &x, &indices).map(drop), "`out` overlaps `x`");
    overlap(stream.gather(&mut out, &x, &indices), "`out` overlaps `x`");
    overlap(stream.histogram(&mut out.cast_mut().unwrap(), &x, 0.0..1.0), "`counts` overlaps `x`");
    overlap(
        stream.run_lengths(&mut out, &mut stream.alloc(4).unwrap(), &x).map(drop),
        "`out_keys` overlaps `keys`",
    );
    overlap(stream.sort_by_key(&mut out, &mut x), "`keys` overlaps `values`");
    overlap(
        stream.gemm(
            Matrix::new(&mut out, 2, 2),
            Matrix::new(&apart, 2, 2),
            Matrix::new(&x, 2, 2),
            1.0,
            0.0,
        ),
        "`c` overlaps `b`",
    );
    drop((out, x, apart));
    drop(loan);
    assert_eq!(stream.download(&whole).unwrap(), numbers);
}

fn a_bad_expression_gives_the_compilers_log(target: &Target) -> Result<(), Skip> {
    target.needs_own_compiler()?;
    let stream = target.open().stream();
    // SAFETY: the expression does not compile, so it never runs.
    let operator = unsafe { Operator::new("a + missing_name", 0u32) };
    refused(
        stream.reduce(&stream.zeros(4).unwrap(), &operator),
        ErrorKind::Compile,
        &["missing_name", "expression"],
    );
    Ok(())
}

fn the_kernels_compile_without_warnings(target: &Target) -> Result<(), Skip> {
    target.only_on_request()?;
    let device = target.open();
    if target.name != "opencl" || device.info().kind() != DeviceKind::Cpu {
        return Err(Skip("only OpenCL's platforms for CPUs print warnings to the user"));
    }
    for source in gpu_tests::algorithm_sources(Form::Serial) {
        assert_eq!(device.compile(source.option("-Werror")).err().map(|it| it.to_string()), None);
    }
    Ok(())
}

fn a_sort_that_runs_out_of_memory_leaves_its_input(target: &Target) -> Result<(), Skip> {
    target.needs_speed()?;
    const LEN: usize = 1 << 19;
    let keys = samples::any::<u32>(LEN, 0);
    let mut failures = 0;
    // The limits leave room for no scratch buffer, then for more and more of them.
    for mebibytes in 4.. {
        let stream = target.builder().pool_limit(mebibytes << 20).open().unwrap().stream();
        let Ok([mut first, mut second]) =
            stream.upload(&keys).and_then(|it| Ok([it, stream.upload(&keys)?]))
        else {
            continue;
        };
        let sorted = stream.sort_by_key(&mut first, &mut second);
        let [first, second] = [first, second].map(|it| stream.download(&it).unwrap());
        if sorted.is_ok() {
            assert!(first.is_sorted() && first == second && failures >= 2);
            break;
        }
        refused(sorted, ErrorKind::OutOfMemory, &[]);
        assert!(first == keys && second == keys);
        failures += 1;
    }
    Ok(())
}

fn a_sort_stays_in_bounds_while_a_graph_changes_its_keys(target: &Target) -> Result<(), Skip> {
    target.needs_speed()?;
    const LEN: usize = 40_000;
    let device = target.builder().guard_bytes(4 * LEN).open().unwrap();
    let stream = device.stream();
    let mut keys = stream.zeros::<u32>(LEN).unwrap();
    // If keys are counted as small and then turn large, their positions start at the end.
    let graphs = [0, u32::MAX].map(|value| {
        let builder = stream.new_graph();
        builder.fill(&mut keys, value).and_then(|()| builder.build()).unwrap()
    });
    stream.sort(&mut keys).unwrap();
    let is_done = AtomicBool::new(false);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            for graph in graphs.iter().cycle().take_while(|_| !is_done.load(Relaxed)).take(200_000)
            {
                stream.replay(graph).unwrap();
            }
        });
        let sorted = (0..30).try_for_each(|_| stream.sort(&mut keys));
        is_done.store(true, Relaxed);
        sorted.unwrap();
    });
    drop((graphs, keys));
    device.synchronize().unwrap();
    assert_eq!(device.take_error().map(|it| it.to_string()), None);
    Ok(())
}
