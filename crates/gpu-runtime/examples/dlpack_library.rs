//! A shared library that exchanges tensors with Python through DLPack, without copying them. `dlpack_library.py` calls
//! it with PyTorch tensors.
//!
//! ```sh
//! cargo build --release --example dlpack_library
//! python3 crates/gpu-runtime/examples/dlpack_library.py target/release/examples/libdlpack_library.so
//! ```

use std::ffi::c_void;
use std::sync::LazyLock;

use gpu_runtime::dlpack::Tensor;
use gpu_runtime::{Device, Grid, OrExit, Result, Stream};

const SOURCE: &str = "KERNEL void twice(GLOBAL float* x, u64 n) { GRID_LOOP(i, n) x[i] *= 2; }";

static STREAM: LazyLock<Stream> =
    LazyLock::new(|| Device::open_default().or_exit("dlpack_library").stream());

/// Returns the driver's handle of this library's stream. A tensor's producer must make this stream wait for its work.
#[unsafe(no_mangle)]
pub extern "C" fn raw_stream() -> *mut c_void {
    print_if_error(STREAM.raw_stream()).unwrap_or_default()
}

/// Returns a new DLPack matrix whose elements count up from zero. Its device address is written to `address`.
#[unsafe(no_mangle)]
pub extern "C" fn count_up(rows: usize, columns: usize, address: &mut u64) -> *mut c_void {
    let mut make = || {
        let values: Vec<f32> = (0..rows * columns).map(|index| index as f32).collect();
        let mut buffer = STREAM.upload(&values)?;
        *address = buffer.as_view().device_address().unwrap_or(0);
        // The tensor keeps the memory alive after the buffer has been dropped.
        buffer.as_view_mut().to_dlpack_mut(&[rows, columns]).map(Tensor::into_raw)
    };
    print_if_error(make()).unwrap_or_default()
}

/// Doubles a tensor of floats in place, and returns the sum of its original elements. Returns NaN on an error.
///
/// # Safety
/// `tensor` must point to a `DLManagedTensorVersioned`, of which this function takes ownership. The stream that
/// `raw_stream` returns must already wait for all other work on the tensor.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sum_and_double(tensor: *mut c_void) -> f64 {
    // SAFETY: the caller guarantees that the tensor is valid and ordered. The kernel stays within the buffer.
    let run = || unsafe {
        let mut buffer = STREAM.import_dlpack::<f32>(&Tensor::from_raw(tensor)?)?;
        let sum = STREAM.download(&buffer)?.into_iter().map(f64::from).sum();
        let len = buffer.len();
        let twice = STREAM.device().compile(SOURCE)?.kernel("twice")?;
        STREAM.launch(&twice, Grid::for_len(len), (&mut buffer, len as u64))?;
        Ok(sum)
    };
    print_if_error(run()).unwrap_or(f64::NAN)
}

fn print_if_error<T>(result: Result<T>) -> Option<T> {
    result.inspect_err(|error| eprintln!("dlpack_library: {error}")).ok()
}
