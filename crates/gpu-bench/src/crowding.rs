//! Measures copies when the process has few CPUs, and when several of its threads copy at once.

use std::sync::{Arc, Barrier};

use anyhow::{Result, ensure};
use cudarc::driver::CudaStream;

use crate::peers::Peers;
use crate::report::{print_pair, print_table_header, size_name};
use crate::sampling::{Samples, interleaved};
use crate::transfer::{self, Contender, Pace};

const SIZES: [usize; 3] = [1 << 20, 16 << 20, 64 << 20];

pub fn run(peers: &Peers, rounds: usize) -> Result<()> {
    let note = "In the rows with many threads, each thread has its own stream, and uploads and downloads 64 MiB in\n\
        copies of the given size.";
    print_table_header("Few CPUs, and many threads", note, "Work | gpu-runtime | cudarc | Ratio");
    let cudarc = &peers.cudarc;
    for cpus in [1, 2] {
        // A separate thread keeps the CPU affinity from affecting later suites.
        std::thread::scope(|scope| {
            scope
                .spawn(|| on_few_cpus(cudarc, cpus, rounds))
                .join()
                .expect("the benchmark's thread panicked")
        })?;
    }
    [4, 16].into_iter().try_for_each(|threads| from_many_threads(peers, threads, rounds))
}

/// Restricts this thread to `cpus` CPUs, and then opens a private device. The device therefore counts only those CPUs,
/// and its copy workers inherit the restriction.
fn on_few_cpus(cudarc: &Arc<CudaStream>, cpus: usize, rounds: usize) -> Result<()> {
    // SAFETY: an all-zero `cpu_set_t` is a valid empty set, and each call gets a local set and its size.
    unsafe {
        let mut allowed: libc::cpu_set_t = std::mem::zeroed();
        let mut set: libc::cpu_set_t = std::mem::zeroed();
        libc::sched_getaffinity(0, size_of_val(&allowed), &mut allowed);
        (0..1024)
            .filter(|&cpu| libc::CPU_ISSET(cpu, &allowed))
            .take(cpus)
            .for_each(|cpu| libc::CPU_SET(cpu, &mut set));
        ensure!(
            libc::sched_setaffinity(0, size_of_val(&set), &set) == 0,
            "cannot set the CPU affinity"
        );
    }
    let stream = gpu_runtime::Device::builder().select("cuda:0").open()?.stream();
    let noun = if cpus == 1 { "CPU" } else { "CPUs" };
    for size in SIZES {
        let mut ours = (&stream, stream.alloc::<u8>(size)?);
        let mut theirs = (cudarc, cudarc.alloc_zeros::<u8>(size)?);
        let row =
            transfer::measure(&mut [&mut ours, &mut theirs], None, size, rounds, Pace::BackToBack)?;
        for (direction, name) in ["up", "down"].into_iter().enumerate() {
            print_pair(
                &format!("{cpus} {noun}, {} {name}", size_name(size)),
                &[row[0][direction].clone(), row[1][direction].clone()],
            );
        }
    }
    Ok(())
}

fn from_many_threads(peers: &Peers, threads: usize, rounds: usize) -> Result<()> {
    let device = peers.ours.device();
    let context = peers.cudarc.context();
    for size in &SIZES[..2] {
        let mut samples: [Samples; 2] = Default::default();
        let barrier = Barrier::new(threads + 1);
        let work = || {
            let ours = device.new_stream()?;
            let theirs = context.new_stream()?;
            let contenders: [&mut dyn Contender; 2] = [
                &mut (&ours, ours.alloc::<u8>(*size)?),
                &mut (&theirs, theirs.alloc_zeros::<u8>(*size)?),
            ];
            let mut src = vec![0; *size];
            let mut dst = vec![0; *size];
            for index in interleaved(rounds, 2) {
                fastrand::fill(&mut src);
                barrier.wait();
                (0..(64 << 20) / size).try_for_each(|_| {
                    contenders[index]
                        .upload(&src)
                        .and_then(|()| contenders[index].download(&mut dst))
                })?;
                barrier.wait();
                ensure!(src == dst, "contender {index} corrupted a copy of {size} bytes");
            }
            Ok(())
        };
        std::thread::scope(|scope| {
            for _ in 0..threads {
                scope.spawn(|| work().unwrap_or_else(crate::exit_with_error));
            }
            interleaved(rounds, 2).try_for_each(|index| {
                barrier.wait();
                samples[index].time(1, || Ok(barrier.wait())).map(drop)
            })
        })?;
        print_pair(&format!("{threads} threads, {} each way", size_name(*size)), &samples);
    }
    Ok(())
}
