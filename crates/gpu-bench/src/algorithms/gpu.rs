//! Sums, scans, selections and sorts of `u32` on CUDA, beside CUB and beside the other backends on the same GPU.

use std::ffi::c_void;
use std::path::Path;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use gpu_algorithms::{Algorithms, Predicate};
use gpu_runtime::{Buffer, Device, Stream};

use crate::report::{microseconds, print_table_header};
use crate::sampling::{Samples, interleaved};

/// Each length, and the number of calls whose mean is one sample.
const LENGTHS: [(usize, usize); 3] = [(1 << 28, 1), (1 << 22, 10), (1 << 16, 100)];
/// It is more than any of CUB's calls needs.
const SCRATCH_BYTES: usize = 256 << 20;

#[derive(Clone, Copy, PartialEq)]
#[repr(i32)]
enum Work {
    Sum,
    Scan,
    SelectFlagged,
    SelectIf,
    SortKeys,
    SortPairs,
}

const WORK: [(Work, &str); 6] = [
    (Work::Sum, "Sum"),
    (Work::Scan, "Scan"),
    (Work::SelectFlagged, "Select by flags"),
    (Work::SelectIf, "Select by predicate"),
    (Work::SortKeys, "Sort keys"),
    (Work::SortPairs, "Sort pairs"),
];

/// The addresses of `x`, `values`, `out`, the spare values, `flags` and `count`.
type Addresses = [u64; 6];
type RunAndWait = unsafe extern "C" fn(Work, &Addresses, i32, u64, usize, *mut c_void) -> i32;

pub fn run(stream: &Stream, cub: Option<&Path>, rounds: usize) -> Result<()> {
    let cub = cub.context("this suite needs --cub")?;
    // SAFETY: the library is built from cub.cu, and stays loaded.
    let cub: RunAndWait =
        unsafe { *Box::leak(Box::new(libloading::Library::new(cub)?)).get("run_and_wait")? };
    let others = [Device::open("opencl:gpu")?.stream(), Device::open("hip")?.stream()];
    for (len, calls) in LENGTHS {
        print_table_header(
            &format!("2^{} random `u32`", len.ilog2()),
            "Each call is followed by a wait. CUB is given its scratch memory. HIP runs the kernels in which no group \
             waits for another, on the same GPU.",
            "Work | CUDA | CUB | Ratio | OpenCL | Its speed against CUDA | HIP",
        );
        let streams = [stream, &others[0], &others[1]];
        let mut arrays: Vec<Arrays> =
            streams.iter().map(|it| Arrays::new(it, len)).collect::<Result<_>>()?;
        let spare = [stream.alloc::<u8>(4 * len)?, stream.alloc(SCRATCH_BYTES)?];
        let [spare_values, scratch] = spare.each_ref().map(address);
        // A buffer's place in memory can change the speed by a few percent, so CUB uses the same ones as we do.
        let Arrays { x, values, out, flags, count, .. } = &arrays[0];
        let addresses = [
            address(x),
            address(values),
            address(out),
            spare_values,
            address(flags),
            address(count),
        ];
        let raw_stream = stream.raw_stream()?;

        for (work, name) in WORK {
            let time = |arrays: &mut Arrays, is_cub: bool| -> Result<f64> {
                arrays.refill()?;
                let start = Instant::now();
                if is_cub {
                    // SAFETY: the addresses are those of live buffers for `len` elements, on which no work is pending.
                    let status = unsafe {
                        cub(work, &addresses, len as i32, scratch, SCRATCH_BYTES, raw_stream)
                    };
                    ensure!(status == 0, "CUB returned {status}");
                } else {
                    arrays.run_and_wait(work)?;
                }
                Ok(start.elapsed().as_secs_f64())
            };
            time(&mut arrays[0], true)?;
            let expected = arrays[0].results(work)?;
            for arrays in &mut arrays {
                arrays.stream.fill(&mut arrays.out, 0)?;
                arrays.stream.fill(&mut arrays.count, 0)?;
                time(arrays, false)?;
                ensure!(
                    arrays.results(work)? == expected,
                    "{name}: {} differs from CUB",
                    arrays.stream.device().info()
                );
            }

            let mut samples: [Samples; 4] = Default::default();
            for index in interleaved(rounds, samples.len()) {
                let arrays = &mut arrays[index.saturating_sub(1)];
                // The first call after another backend's pays for the GPU's switch of context.
                time(arrays, index == 1)?;
                let seconds: f64 =
                    (0..calls).map(|_| time(arrays, index == 1)).sum::<Result<_>>()?;
                samples[index].push(seconds / calls as f64);
            }
            let [ours, cub, opencl, hip] = samples.each_ref().map(|it| it.summary(microseconds));
            let ratio =
                |slower: usize, faster: usize| samples[slower].median() / samples[faster].median();
            println!(
                "| {name} | {ours} | {cub} | {:.2} | {opencl} | {:.2} | {hip} |",
                ratio(1, 0),
                ratio(0, 2)
            );
        }
    }
    super::commands::run(stream, &others[0], rounds)?;
    Ok(stream.device().trim_pool()?)
}

fn address<T: gpu_runtime::Pod>(buffer: &Buffer<T>) -> u64 {
    buffer.as_view().device_address().unwrap_or(0)
}

/// One contender's inputs and outputs. A seed gives every backend the same inputs.
struct Arrays {
    stream: Stream,
    x: Buffer<u32>,
    values: Buffer<u32>,
    out: Buffer<u32>,
    /// Half of them are set.
    flags: Buffer<u8>,
    count: Buffer<u64>,
    is_odd: Predicate<u32>,
}

impl Arrays {
    fn new(stream: &Stream, len: usize) -> Result<Self> {
        let mut flags = stream.alloc(len)?;
        stream.fill_uniform(&mut flags, 0..2, 1)?;
        Ok(Self {
            stream: stream.clone(),
            x: stream.alloc(len)?,
            values: stream.alloc(len)?,
            out: stream.alloc(len)?,
            flags,
            count: stream.alloc(1)?,
            // SAFETY: the expression only computes with its argument.
            is_odd: unsafe { Predicate::new("x & 1") },
        })
    }

    fn refill(&mut self) -> Result<()> {
        self.stream.fill_uniform(&mut self.x, .., 2)?;
        self.stream.fill_uniform(&mut self.values, .., 3)?;
        Ok(self.stream.synchronize()?)
    }

    fn run_and_wait(&mut self, work: Work) -> Result<()> {
        let Self { stream, x, values, out, flags, count, is_odd } = self;
        match work {
            Work::Sum => stream.sum_rows(&mut out.slice_mut(..1)?, x, x.len()),
            Work::Scan => stream.inclusive_sum(out, x),
            Work::SelectFlagged => stream.select_into(out, count, x, flags),
            Work::SelectIf => stream.select_if_into(out, count, x, is_odd),
            Work::SortKeys => stream.sort(x),
            Work::SortPairs => stream.sort_by_key(x, values),
        }?;
        Ok(stream.synchronize()?)
    }

    fn results(&self, work: Work) -> Result<Vec<Vec<u32>>> {
        let Self { stream, x, values, out, count, .. } = self;
        let views = match work {
            Work::Sum => vec![out.slice(..1)?],
            Work::Scan => vec![out.as_view()],
            Work::SelectFlagged | Work::SelectIf => {
                vec![out.slice(..stream.get(count, 0)? as usize)?]
            }
            Work::SortKeys => vec![x.as_view()],
            Work::SortPairs => vec![x.as_view(), values.as_view()],
        };
        views.iter().map(|view| Ok(stream.download(view)?)).collect()
    }
}
