//! Lets `hip-runtime-sys`'s `-lamdhip64` flag succeed on a machine with no ROCm.

fn main() -> std::io::Result<()> {
    gpu_loader::link_placeholder_unless_found("amdhip64", &["HIP_PATH"], "/opt/rocm", &["lib"])
}
