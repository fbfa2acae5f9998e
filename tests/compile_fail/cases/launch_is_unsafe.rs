use gpu_runtime::{Grid, Kernel, Result, Stream};

fn launch(stream: &Stream, kernel: &Kernel) -> Result<()> {
    stream.launch(kernel, Grid::for_len(1), ())
}

fn main() {}
