use gpu_runtime::{Buffer, Result, Stream};

#[derive(Clone, Copy)]
enum Choice {
    One,
}

#[derive(Clone, Copy)]
#[repr(C)]
struct Padded(u8, u32);

fn owning(_: Buffer<String>) {}
fn invalid_bits(_: Buffer<bool>) {}
fn an_enum(_: Buffer<Choice>) {}
fn padding(_: Buffer<Padded>) {}

fn mixed(stream: &Stream, mut floats: Buffer<f32>, integers: Buffer<i32>) -> Result<()> {
    stream.copy(&mut floats, &integers)
}

fn main() {}
