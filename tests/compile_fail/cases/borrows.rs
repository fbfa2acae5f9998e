use gpu_runtime::{Buffer, Result, Stream};

fn view_outlives_buffer(stream: &Stream, buffer: Buffer<u8>) -> Result<Vec<u8>> {
    let view = buffer.slice(..)?;
    drop(buffer);
    stream.download(&view)
}

fn copy_onto_itself(stream: &Stream, mut buffer: Buffer<u8>) -> Result<()> {
    stream.copy(&mut buffer.slice_mut(..2)?, &buffer.slice(1..3)?)
}

fn main() {}
