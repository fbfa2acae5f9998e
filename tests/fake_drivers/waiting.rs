//! Waiting for a paused stream, on drivers that block and spin where the real ones do.

use std::sync::mpsc::channel;
use std::time::Duration;

use gpu_runtime::Device;
use gpu_tests::let_mistakes_show;
use pollster::block_on;

use crate::ask;
use crate::installation::{CUDA, HIP, Library, with};

/// A HIP runtime that reports ROCm 6.0, whose waits ignore the blocking flag.
const SPINNING_HIP: Library = (HIP.0, HIP.1, &["-DROCM_MAJOR=6"]);

#[test]
fn an_awaited_stream_keeps_no_cpu_busy() {
    with(&[CUDA, SPINNING_HIP], &[], || {
        for backend in ["cuda", "hip"] {
            let stream = Device::open(backend).unwrap().stream();
            let pause = stream.pause().unwrap();
            let pending = stream.synchronize_async();
            let_mistakes_show();
            pause.resume().unwrap();
            block_on(pending).unwrap();
            assert_eq!(ask(CUDA, "fake_spinning_waits").1, 0, "{backend}");
        }
        // Polling with no sleep would exceed this count. Polling with sleeps would need ten seconds to reach it.
        assert!(ask(CUDA, "fake_event_queries").1 < 10_000);
    });
}

#[test]
fn no_thread_polls_the_driver_while_it_unloads() {
    with(&[CUDA, HIP], &[("FAKE_SLOW_EXIT", "1")], || {
        let stream = Device::open("hip").unwrap().stream();
        let pause = stream.pause().unwrap();
        let pending = stream.synchronize_async();
        assert!(!stream.is_idle().unwrap());
        // The fake aborts the process if the future's thread goes on polling.
        std::mem::forget((pause, pending));
    });
}

#[test]
fn on_hip_a_pause_holds_back_a_stream_that_has_a_host_function() {
    with(&[CUDA, HIP], &[], || {
        let device = Device::open("hip").unwrap();
        let [paused, plain, calling] = [(); 3].map(|()| device.new_stream().unwrap());
        let (entered, has_entered) = channel();
        let (release, released) = channel::<()>();
        let block = move || {
            entered.send(()).unwrap();
            released.recv().unwrap();
        };
        paused.run_on_host(block).unwrap();
        has_entered.recv().unwrap();
        let_mistakes_show();

        let (ran, has_run) = channel();
        calling.run_on_host(move || ran.send(()).unwrap()).unwrap();
        has_run
            .recv_timeout(Duration::from_secs(20))
            .expect("the function itself is not held back");
        assert_eq!(plain.download(&plain.upload(&[3u8]).unwrap()).unwrap(), [3]);
        let_mistakes_show();
        assert!(!calling.is_idle().unwrap());
        release.send(()).unwrap();
        device.synchronize().unwrap();
    });
}
