//! Copies when the process has few CPUs, and when several of its threads copy at once.

use std::sync::{Arc, Barrier};

use anyhow::{Result, ensure};
use cudarc::driver::CudaStream;

use crate::peers::Peers;
use crate::sampling::{Samples, interleaved, print_heading, print_pair, size_name};
use crate::transfer::{self, Contender, Pace};

const SIZES: [usize; 3] = [1 << 20, 16 << 20, 64 << 20];

pub fn run(peers: &Peers, rounds: usize) -> Result<()> {
    print_heading("Few CPUs, and many threads", "Work | gpu-runtime | cudarc | Ratio");
    let cudarc = &peers.cudarc;
    for cpus in [1, 2] {
        std::thread::scope(|scope| {
            scope.spawn(|| on_few_cpus(cudarc, cpus, rounds)).join().expect("it does not panic")
        })?;
    }
    [4, 16].into_iter().try_for_each(|threads| from_many_threads(peers, threads, rounds))
}

/// The device is opened on this thread, so it counts these CPUs, and its helpers are held to them.
fn on_few_cpus(cudarc: &Arc<CudaStream>, cpus: usize, rounds: usize) -> Result<()> {
    // SAFETY: the sets are locals of the size that is given.
    unsafe {
        let (mut allowed, mut set): (libc::cpu_set_t, libc::cpu_set_t) = std::mem::zeroed();
        libc::sched_getaffinity(0, size_of_val(&allowed), &mut allowed);
        (0..1024)
            .filter(|&cpu| libc::CPU_ISSET(cpu, &allowed))
            .take(cpus)
            .for_each(|cpu| libc::CPU_SET(cpu, &mut set));
        ensure!(libc::sched_setaffinity(0, size_of_val(&set), &set) == 0, "cannot choose the CPUs");
    }
    let stream = gpu_runtime::Device::builder().select("cuda:0").open()?.stream();
    for size in SIZES {
        let (mut ours, mut theirs) =
            ((&stream, stream.alloc::<u8>(size)?), (cudarc, cudarc.alloc_zeros::<u8>(size)?));
        let row =
            transfer::measure(&mut [&mut ours, &mut theirs], None, size, rounds, Pace::BackToBack)?;
        for (direction, name) in ["up", "down"].into_iter().enumerate() {
            print_pair(
                &format!("{cpus} CPU, {} {name}", size_name(size)),
                &[row[0][direction].clone(), row[1][direction].clone()],
            );
        }
    }
    Ok(())
}

/// Each thread has its own stream, and sends 64 MiB up and down.
fn from_many_threads(peers: &Peers, threads: usize, rounds: usize) -> Result<()> {
    let (device, context) = (peers.ours.device(), peers.cudarc.context());
    for size in &SIZES[..2] {
        let (mut samples, gate) = (<[Samples; 2]>::default(), Barrier::new(threads + 1));
        let work = || {
            let (ours, theirs) = (device.new_stream()?, context.new_stream()?);
            let contenders: [&mut dyn Contender; 2] = [
                &mut (&ours, ours.alloc::<u8>(*size)?),
                &mut (&theirs, theirs.alloc_zeros::<u8>(*size)?),
            ];
            let (mut src, mut dst) = (vec![0; *size], vec![0; *size]);
            for index in interleaved(rounds, 2) {
                fastrand::fill(&mut src);
                gate.wait();
                (0..(64 << 20) / size).try_for_each(|_| {
                    contenders[index]
                        .upload(&src)
                        .and_then(|()| contenders[index].download(&mut dst))
                })?;
                gate.wait();
                ensure!(src == dst, "contender {index} got {size} bytes wrong");
            }
            Ok(())
        };
        std::thread::scope(|scope| {
            // A thread that gave up would leave the others at the gate.
            (0..threads).for_each(|_| drop(scope.spawn(|| work().unwrap_or_else(crate::give_up))));
            interleaved(rounds, 2).try_for_each(|index| {
                gate.wait();
                samples[index].time(1, || Ok(gate.wait())).map(drop)
            })
        })?;
        print_pair(&format!("{threads} threads, {} each way", size_name(*size)), &samples);
    }
    Ok(())
}
