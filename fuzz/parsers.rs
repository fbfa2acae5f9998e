//! Feeds arbitrary bytes to every parser. No input may make one panic, hang or allocate excessive memory.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let text = String::from_utf8_lossy(bytes);
    gpu_runtime::fuzzing::parse(bytes);
    gpu_cuda::is_image(bytes);
    gpu_cxx::kernels_in_ptx(&text);
    gpu_cxx::variable_size(bytes, "table");
    let _ = (
        gpu_cxx::kernels_in_object(bytes),
        gpu_hip::kernels(bytes),
        gpu_hip::decompress(bytes),
        gpu_hip::unbundle(bytes, "gfx90a:xnack-"),
    );
    gpu_cxx::probe::read_answers(text.lines(), &mut [gpu_cxx::describe(&text)]);
});
