use gpu_runtime::{Device, RawMemory, Stream};

fn raw(device: &Device, stream: &Stream) {
    let _ = device.load_binary(&[]);
    let _ = device.adopt_stream(std::ptr::null_mut(), ());
    let _ = stream.adopt::<u8>(RawMemory::Address(0), 0, ());
    let _ = stream.copy_raw(std::ptr::null_mut(), std::ptr::null(), 0, None);
}

fn main() {}
