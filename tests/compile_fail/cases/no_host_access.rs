use gpu_runtime::{Buffer, View};

fn read(buffer: &Buffer<u8>) -> &[u8] {
    buffer
}

fn write(mut view: View<'_, u8>) {
    view.slice_mut(..);
}

fn main() {}
