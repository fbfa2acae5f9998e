use gpu_runtime::{Grid, Kernel, Result, Stream, View};

fn write_through_a_shared_view(stream: &Stream, mut view: View<'_, u8>) -> Result<()> {
    stream.fill(&mut view, 1)
}

fn host_slice_in_a_kernel(stream: &Stream, kernel: &Kernel, host: &[f32]) -> Result<()> {
    unsafe { stream.launch(kernel, Grid::for_len(1), (host,)) }
}

fn main() {}
