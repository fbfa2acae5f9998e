use gpu_runtime::{Buffer, Layout, Rect, RectMut, Result, SharedBuffer, Stream};

fn two_writers(stream: &Stream, mut buffer: Buffer<u8>) -> Result<()> {
    let (mut first, mut second) = (buffer.slice_mut(..)?, buffer.slice_mut(..)?);
    stream.fill(&mut first, 1).and(stream.fill(&mut second, 2))
}

fn rectangle_onto_itself(stream: &Stream, mut host: Vec<u8>, layout: Layout) -> Result<()> {
    stream.copy_rect(RectMut::new(&mut host, layout)?, Rect::new(&host, layout)?)
}

fn used_during_a_foreign_call(stream: &Stream, mut buffer: Buffer<u8>) -> Result<()> {
    let mut call = stream.foreign().begin()?;
    call.write(&mut buffer)?;
    stream.download(&buffer)?;
    call.finish()
}

fn slice_outlives_guard(mut shared: SharedBuffer<u8>) -> Result<u8> {
    let guard = shared.write()?;
    let slice = &guard[..];
    drop(guard);
    Ok(slice[0])
}

fn callback_borrows(stream: &Stream, local: Vec<u8>) -> Result<()> {
    stream.on_complete(|_| assert!(local.is_empty()))
}

fn main() {}
