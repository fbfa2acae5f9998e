use gpu_runtime::{Result, SharedBuffer, Stream};

fn device_writes_under_a_guard(stream: &Stream, mut shared: SharedBuffer<u8>) -> Result<u8> {
    let guard = shared.read()?;
    stream.fill(&mut shared, 1)?;
    Ok(guard[0])
}

fn main() {}
