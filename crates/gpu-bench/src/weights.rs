//! The loop of the `load_weights` example, over a file in the page cache with the tensors of a small language model.

use std::io::Write;

use anyhow::{Result, ensure};
use memmap2::Mmap;

use crate::peers::Peers;
use crate::sampling::{Samples, interleaved, print_heading, print_pair};

const WIDTH: usize = 2048;
const LAYERS: usize = 22;

/// Each sample maps the file anew, and starts with an empty pool and no staging memory.
pub fn run(peers: &Peers, rounds: usize) -> Result<()> {
    let layer = [1, WIDTH, 256, 256, WIDTH, 1, 5632, 5632, 5632];
    let rows = [32_000]
        .into_iter()
        .chain(layer.into_iter().cycle().take(LAYERS * layer.len()))
        .chain([32_000]);
    let (mut file, mut end, mut tensors) = (tempfile::tempfile()?, 0, Vec::new());
    for bytes in rows.map(|rows| 2 * WIDTH * rows) {
        let mut tensor = vec![0; bytes];
        fastrand::fill(&mut tensor);
        file.write_all(&tensor)?;
        tensors.push(end..end + bytes);
        end += bytes;
    }
    file.sync_all()?;

    let mut samples: [Samples; 2] = Default::default();
    for index in interleaved(rounds.min(3), samples.len()) {
        // SAFETY: nothing else has the file.
        let mapped = unsafe { Mmap::map(&file) }?;
        let each = || tensors.iter().map(|range| &mapped[range.clone()]);
        if index == 0 {
            let stream = gpu_runtime::Device::builder().select("cuda:0").open()?.stream();
            let load = || each().map(|it| stream.upload(it)).collect::<Result<Vec<_>, _>>();
            let buffers = samples[0].time(1, || Ok((load()?, stream.synchronize()?).0))?;
            ensure!(
                buffers
                    .iter()
                    .zip(each())
                    .all(|(it, sent)| stream.download(it).is_ok_and(|back| back == sent)),
                "a tensor is wrong"
            );
        } else {
            let load =
                || each().map(|it| peers.cudarc.clone_htod(it)).collect::<Result<Vec<_>, _>>();
            let buffers = samples[1].time(1, || Ok((load()?, peers.cudarc.synchronize()?).0))?;
            ensure!(
                buffers
                    .iter()
                    .zip(each())
                    .step_by(10)
                    .all(|(it, sent)| peers.cudarc.clone_dtoh(it).is_ok_and(|back| back == sent)),
                "a tensor is wrong"
            );
            drop(buffers);
            peers.empty_the_drivers_pool()?;
        }
    }
    print_heading("Loading a model", "Work | gpu-runtime | cudarc | Ratio");
    print_pair(
        &format!("{} tensors, {:.2} GiB", tensors.len(), end as f64 / f64::from(1 << 30)),
        &samples,
    );
    Ok(())
}
