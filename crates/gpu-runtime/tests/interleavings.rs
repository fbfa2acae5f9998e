//! The hand-offs between threads, under shuttle's schedules, on the strict host. `cargo xtask judge shuttle` runs it.
#![cfg(shuttle)]

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use gpu_runtime::{Device, Grid, KernelCache};
use shuttle::scheduler::{PctScheduler, RandomScheduler};
use shuttle::{Config, Runner, thread};

fn explore(schedules: usize, scenario: fn(Device)) {
    static SEED: AtomicU64 = AtomicU64::new(0);
    let run = move || {
        let strict = Arc::new(gpu_host::Host::strict(SEED.fetch_add(1, Relaxed)));
        let builder = Device::builder().backend(strict).kernel_cache(KernelCache::off());
        scenario(builder.stage_large_copies(true).staging_limit(8 << 20).open().unwrap());
    };
    let mut config = Config::new();
    (config.stack_size, config.silence_warnings) = (1 << 20, true);
    Runner::new(RandomScheduler::new(schedules), config.clone()).run(run);
    Runner::new(PctScheduler::new(3, schedules), config).run(run);
}

fn together(count: u8, work: impl Fn(u8) + Clone + Send + 'static) {
    let threads: Vec<_> = (1..=count)
        .zip(std::iter::repeat(work))
        .map(|(number, work)| thread::spawn(move || work(number)))
        .collect();
    threads.into_iter().for_each(|it| it.join().unwrap());
}

#[test]
fn blocks_pass_between_streams_that_come_and_go_while_the_pool_is_trimmed() {
    explore(2000, |device| {
        together(3, move |number| {
            let (own, shared) = (device.new_stream().unwrap(), device.stream());
            let mut buffer = own.upload(&[number; 300]).unwrap();
            shared.fill(&mut buffer.slice_mut(100..).unwrap(), number).unwrap();
            drop((buffer, own));
            let next = shared.upload(&[number; 300]).unwrap();
            device.trim_pool().unwrap();
            assert_eq!(shared.download(&next).unwrap(), [number; 300]);
        });
    });
}

#[test]
fn a_streams_buffers_come_and_go_on_several_threads() {
    explore(2000, |device| {
        let stream = device.new_stream().unwrap();
        together(3, move |number| {
            drop(stream.alloc::<u8>(300).unwrap());
            let buffer = stream.upload(&[number; 300]).unwrap();
            assert_eq!(stream.download(&buffer).unwrap(), [number; 300]);
        });
    });
}

#[test]
fn a_graph_is_replayed_while_its_buffer_is_written_and_dropped() {
    explore(2000, |device| {
        let (source, mut target) =
            (device.stream().upload(&[5u8; 64]).unwrap(), device.stream().zeros(64).unwrap());
        let mut builder = device.stream().new_graph();
        builder.copy(&mut target, &source).unwrap();
        let (graph, stream) = (builder.build().unwrap(), device.stream());
        let writer = thread::spawn(move || {
            stream.fill(&mut target, 6).unwrap();
            assert!(
                [[5; 64], [6; 64]].contains(&stream.download(&target).unwrap().try_into().unwrap())
            );
            drop((source, target));
            assert_eq!(stream.download(&stream.upload(&[7u8; 64]).unwrap()).unwrap(), [7; 64]);
        });
        together(2, move |_| device.new_stream().unwrap().replay(&graph).unwrap());
        writer.join().unwrap();
    });
}

#[test]
fn buffers_grow_shrink_and_go_while_the_pool_is_trimmed() {
    explore(1000, |device| {
        together(3, move |number| {
            let stream = device.new_stream().unwrap();
            let mut buffer = stream.alloc_growable::<u8>(4 << 20).unwrap();
            for len in [1, (2 << 20) + 1] {
                buffer.resize(len).and_then(|()| stream.set(&mut buffer, len - 1, number)).unwrap();
            }
            buffer.resize(1).unwrap();
            let mut first = stream.alloc(1).unwrap();
            stream.copy(&mut first, &buffer).unwrap();
            drop(buffer);
            device.trim_pool().unwrap();
            assert_eq!(stream.download(&first).unwrap(), [number]);
        });
    });
}

#[test]
fn two_large_copies_share_the_workers_and_the_slots() {
    explore(300, |device| {
        together(2, move |number| {
            let (stream, bytes) = (device.new_stream().unwrap(), vec![number; 1_000_001]);
            assert!(stream.download(&stream.upload(&bytes).unwrap()).unwrap() == bytes);
        });
    });
}

#[test]
fn a_read_of_a_variable_waits_for_a_launch_that_overlapped_its_first_lookup() {
    explore(150, |device| launch_during_first_lookup(&device, false));
    explore(150, |device| launch_during_first_lookup(&device, true));
}

fn launch_during_first_lookup(device: &Device, in_a_graph: bool) {
    const SOURCE: &str = "VARIABLE u32 flag; KERNEL void set() { flag = 1; }";
    static BINARY: OnceLock<Vec<u8>> = OnceLock::new();
    // SAFETY: the binary is this compiler's, and the kernel writes only its variable.
    unsafe {
        let module = match BINARY.get() {
            Some(binary) => device.load_binary(binary).unwrap(),
            None => device.compile(SOURCE).unwrap(),
        };
        BINARY.get_or_init(|| module.binary().to_vec());
        let kernel = module.kernel("set").unwrap();
        let stream = device.new_stream().unwrap();
        let launcher = thread::spawn(move || {
            let grid = Grid::new([1], [1]);
            if in_a_graph {
                let mut builder = stream.new_graph();
                builder.launch(&kernel, grid, ()).unwrap();
                stream.replay(&builder.build().unwrap()).unwrap();
            } else {
                stream.launch(&kernel, grid, ()).unwrap();
            }
            stream
        });
        let mut flag = [0_u32];
        device.stream().read_global(&module, "flag", &mut flag).unwrap();
        let _stream = launcher.join().unwrap();
        device.stream().read_global(&module, "flag", &mut flag).unwrap();
        assert_eq!(flag, [1]);
    }
}

#[test]
fn futures_are_woken_or_cancelled_from_any_thread() {
    explore(2000, |device| {
        together(2, move |number| {
            let (stream, buffer) = (device.stream(), device.stream().upload(&[number; 9]).unwrap());
            let (cancelled, awaited) =
                (stream.download_async(&buffer), stream.download_async(&buffer));
            drop((cancelled, buffer));
            assert_eq!(shuttle::future::block_on(awaited).unwrap(), [number; 9]);
        });
    });
}
