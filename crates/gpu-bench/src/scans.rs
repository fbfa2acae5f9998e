//! Compares the host backend's barriers and shuffles with PoCL's, on the same CPUs. This suite needs no GPU.

use anyhow::{Result, ensure};
use gpu_runtime::{Device, Grid};

use crate::report::{print_pair, print_table_header};
use crate::sampling::{Samples, interleaved};

const KERNELS: &str = "
#include <gpu/group.h>

KERNEL void group_scan(GLOBAL const u32* in, GLOBAL u32* out) {
    DECLARE_GROUP(group);
    out[global_id(0)] = group_inclusive_sum(group, in[global_id(0)]);
}

KERNEL void shuffle_scan(GLOBAL const u32* in, GLOBAL u32* out) {
    DECLARE_LANES(lanes);
    SHARED u32 of_warp[32];
    const u32 warp = local_id(0) / LANE_COUNT;
    u32 sum = in[global_id(0)];
    for (u32 distance = 1; distance < LANE_COUNT; distance *= 2) {
        const u32 below = shuffle_up(lanes, sum, distance);
        sum += lane_id() >= distance ? below : 0;
    }
    if (lane_id() == LANE_COUNT - 1) of_warp[warp] = sum;
    group_barrier();
    for (u32 earlier = 0; earlier < warp; earlier++) sum += of_warp[earlier];
    out[global_id(0)] = sum;
}

KERNEL void group_total(GLOBAL const u32* in, GLOBAL u32* out) {
    DECLARE_GROUP(group);
    out[global_id(0)] = group_sum(group, in[global_id(0)]);
}";

const GROUP_SIZE: usize = 256;
const GROUPS: usize = 10_000_000 / GROUP_SIZE + 1;

pub fn run(rounds: usize) -> Result<()> {
    let title = "Scans on the host backend";
    let backends = gpu_runtime::backends();
    let mut devices = backends.iter().flat_map(|backend| backend.devices());
    let Some(pocl) = devices.find(|it| it.driver_version().contains("Portable Computing Language"))
    else {
        println!("\n### {title}\n\nSkipped: PoCL is not installed.");
        return Ok(());
    };
    let note = format!(
        "10 million items, in groups of {GROUP_SIZE}. Both run the same source. PoCL: {}.",
        pocl.driver_version()
    );
    print_table_header(title, &note, "Kernel | gpu-runtime | PoCL | Ratio");

    let values: Vec<u32> = (0..(GROUPS * GROUP_SIZE) as u32).map(|it| it % 1009).collect();
    let scan = |group: &[u32]| {
        group
            .iter()
            .scan(0, |sum, it| Some(std::mem::replace(sum, *sum + it) + it))
            .collect::<Vec<_>>()
    };
    let scanned: Vec<u32> = values.chunks(GROUP_SIZE).flat_map(scan).collect();
    let totals =
        scanned.chunks(GROUP_SIZE).flat_map(|it| [it[GROUP_SIZE - 1]; GROUP_SIZE]).collect();
    let mut contenders = Vec::new();
    for selector in ["host", pocl.selector()] {
        let device = Device::open(selector)?;
        let stream = device.stream();
        contenders.push((device.compile(KERNELS)?, stream.upload(&values)?, stream));
    }
    for (label, name, expected) in [
        ("`group_inclusive_sum`", "group_scan", &scanned),
        ("A scan by shuffles", "shuffle_scan", &scanned),
        ("`group_sum`", "group_total", &totals),
    ] {
        let mut samples: [Samples; 2] = Default::default();
        let mut outputs =
            [contenders[0].2.zeros::<u32>(values.len())?, contenders[1].2.zeros(values.len())?];
        for index in interleaved(rounds, samples.len()) {
            let (module, input, stream) = &contenders[index];
            let kernel = module.kernel(name)?;
            samples[index].time(1, || {
                // SAFETY: each item has an element of each buffer, and a group has 8 warps.
                unsafe {
                    stream.launch(
                        &kernel,
                        Grid::new([GROUPS], [GROUP_SIZE]),
                        (input, &mut outputs[index]),
                    )
                }?;
                Ok(stream.synchronize()?)
            })?;
        }
        for ((.., stream), output) in contenders.iter().zip(&outputs) {
            ensure!(stream.download(output)? == *expected, "{name} computed a wrong result");
        }
        print_pair(label, &samples);
    }
    Ok(())
}
