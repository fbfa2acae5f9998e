//! Square matrix products through `gemm`, beside direct calls to cuBLAS.

use std::ffi::c_void;

use anyhow::{Result, ensure};
use gpu_algorithms::{Algorithms, Float, GemmLibrary, Matrix};
use gpu_runtime::Stream;
use half::{bf16, f16};
use libloading::Library;

use crate::report::{print_pair, print_table_header};
use crate::sampling::{Samples, interleaved};

const N: usize = 4096;
/// The number of products in a sample, which ends with one wait.
const CALLS: usize = 20;

type Handle = *mut c_void;
#[rustfmt::skip]
type GemmEx = unsafe extern "C" fn(
    Handle, i32, i32, i32, i32, i32, *const c_void, u64, i32, i32, u64, i32, i32, *const c_void, u64, i32, i32, i32, i32,
) -> i32;

pub fn run(stream: &Stream, rounds: usize) -> Result<()> {
    ensure!(stream.gemm_library::<f32>() == GemmLibrary::Cublas, "cuBLAS is not installed");
    print_table_header(
        "Products of 4096 by 4096 matrices",
        "The other side calls `cublasGemmEx` with the same types.",
        "Type | gemm | cuBLAS | Ratio",
    );
    let mut handle = std::ptr::null_mut();
    // SAFETY: these are the functions' types, and the library stays loaded.
    let gemm_ex = unsafe {
        let library =
            Library::new("libcublas.so.13").or_else(|_| Library::new("libcublas.so.12"))?;
        let library = Box::leak(Box::new(library));
        let create = library.get::<unsafe extern "C" fn(&mut Handle) -> i32>("cublasCreate_v2")?;
        let set_stream =
            library.get::<unsafe extern "C" fn(Handle, Handle) -> i32>("cublasSetStream_v2")?;
        let status = stream
            .foreign()
            .run(|call| Ok(create(&mut handle) | set_stream(handle, call.raw_stream())))?;
        ensure!(status == 0, "cuBLAS returned {status}");
        *library.get::<GemmEx>("cublasGemmEx")?
    };
    stream.device().make_current()?;
    let peer = Peer { stream, handle, gemm_ex, rounds };
    peer.compare::<f32, f32>("f32", 0, 68)?;
    peer.compare::<f64, f64>("f64", 1, 70)?;
    peer.compare::<f16, f32>("f16", 2, 68)?;
    peer.compare::<bf16, f32>("bf16", 14, 68)
}

struct Peer<'a> {
    stream: &'a Stream,
    handle: Handle,
    gemm_ex: GemmEx,
    rounds: usize,
}

impl Peer<'_> {
    /// `data` and `compute` are cuBLAS's constants for `T` and for `Factor`.
    fn compare<T: Float + Into<f64>, Factor: From<u8>>(
        &self,
        name: &str,
        data: i32,
        compute: i32,
    ) -> Result<()> {
        let stream = self.stream;
        let [mut a, mut b, mut ours, theirs] = [
            stream.alloc::<T>(N * N)?,
            stream.alloc(N * N)?,
            stream.zeros(N * N)?,
            stream.zeros(N * N)?,
        ];
        stream.fill_normal(&mut a, 0.0, 1.0, 1)?;
        stream.fill_normal(&mut b, 0.0, 1.0, 2)?;
        let [at_a, at_b, at_c] =
            [&a, &b, &theirs].map(|it| it.as_view().device_address().unwrap_or(0));
        let factors = [Factor::from(1), Factor::from(0)];
        let [one, zero] = factors.each_ref().map(|it| std::ptr::from_ref(it).cast());
        let n = N as i32;

        let mut samples: [Samples; 2] = Default::default();
        for index in interleaved(self.rounds, samples.len()) {
            samples[index].time(CALLS, || {
                for _ in 0..CALLS {
                    if index == 0 {
                        stream.gemm(
                            Matrix::new(&mut ours, N, N),
                            Matrix::new(&a, N, N),
                            Matrix::new(&b, N, N),
                            1.0,
                            0.0,
                        )?;
                    } else {
                        // SAFETY: the three buffers are N by N, and all work on them is on this stream.
                        let status = unsafe {
                            (self.gemm_ex)(
                                self.handle,
                                0,
                                0,
                                n,
                                n,
                                n,
                                one,
                                at_b,
                                data,
                                n,
                                at_a,
                                data,
                                n,
                                zero,
                                at_c,
                                data,
                                n,
                                compute,
                                -1,
                            )
                        };
                        ensure!(status == 0, "cuBLAS returned {status}");
                    }
                }
                // Recording an event makes the wait cover the calls that the runtime was not told about.
                Ok(stream.record()?.synchronize()?)
            })?;
        }
        let pairs = stream.download(&ours)?.into_iter().zip(stream.download(&theirs)?);
        let (error, norm) = pairs.fold((0.0, 0.0), |(error, norm), (a, b)| {
            let (a, b): (f64, f64) = (a.into(), b.into());
            (error + (a - b).powi(2), norm + b * b)
        });
        ensure!(error < 1e-6 * norm, "the {name} products differ");
        print_pair(name, &samples);
        Ok(())
    }
}
