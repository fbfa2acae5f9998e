fn main() {
    let suspension = gpu_runtime::tracking::suspend();
    std::thread::spawn(move || drop(suspension));
}
