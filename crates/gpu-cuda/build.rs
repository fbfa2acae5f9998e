//! Lets `cust`'s `-lcuda` flag succeed on a machine with no driver.

fn main() -> std::io::Result<()> {
    gpu_loader::link_placeholder_unless_found(
        "cuda",
        &["CUDA_LIBRARY_PATH"],
        "/usr/local/cuda",
        &["lib64", "lib64/stubs"],
    )
}
