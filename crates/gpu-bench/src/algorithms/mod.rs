//! Compares `gpu-algorithms` with CUB, cuBLAS and rayon.

mod commands;
mod gemm;
mod gpu;
mod host;

pub use self::gemm::run as gemm;
pub use self::gpu::run as on_gpu;
pub use self::host::run as on_host;
