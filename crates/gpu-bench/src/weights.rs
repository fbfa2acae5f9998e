//! Measures the upload loop of the `load_weights` example. The file has the tensors of a small language model, and is
//! in the page cache.

use std::io::Write;

use anyhow::{Result, ensure};
use memmap2::Mmap;

use crate::peers::Peers;
use crate::report::{print_pair, print_table_header};
use crate::sampling::{Samples, interleaved};

const WIDTH: usize = 2048;
const LAYERS: usize = 22;

pub fn run(peers: &Peers, rounds: usize) -> Result<()> {
    // Each number is a tensor's count of rows. A row has `WIDTH` elements of two bytes.
    let layer = [1, WIDTH, 256, 256, WIDTH, 1, 5632, 5632, 5632];
    let rows = [32_000]
        .into_iter()
        .chain(layer.into_iter().cycle().take(LAYERS * layer.len()))
        .chain([32_000]);
    let mut file = tempfile::tempfile()?;
    let mut end = 0;
    let mut tensors = Vec::new();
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
        // SAFETY: the temporary file has no name, and nothing writes to it while it is mapped.
        let mapped = unsafe { Mmap::map(&file) }?;
        let sources = || tensors.iter().map(|range| &mapped[range.clone()]);
        if index == 0 {
            let stream = gpu_runtime::Device::builder().select("cuda:0").open()?.stream();
            let buffers = samples[0].time(1, || {
                let uploads = sources().map(|tensor| stream.upload(tensor));
                let buffers = uploads.collect::<Result<Vec<_>, _>>()?;
                stream.synchronize()?;
                Ok(buffers)
            })?;
            ensure!(
                buffers
                    .iter()
                    .zip(sources())
                    .all(|(buffer, sent)| stream.download(buffer).is_ok_and(|back| back == sent)),
                "a tensor was corrupted"
            );
        } else {
            let buffers = samples[1].time(1, || {
                let uploads = sources().map(|tensor| peers.cudarc.clone_htod(tensor));
                let buffers = uploads.collect::<Result<Vec<_>, _>>()?;
                peers.cudarc.synchronize()?;
                Ok(buffers)
            })?;
            ensure!(
                buffers.iter().zip(sources()).step_by(10).all(|(buffer, sent)| peers
                    .cudarc
                    .clone_dtoh(buffer)
                    .is_ok_and(|back| back == sent)),
                "a tensor was corrupted"
            );
            drop(buffers);
            peers.empty_the_drivers_pool()?;
        }
    }
    let note = "The file is in the page cache. Each sample maps it again, and starts with an empty pool and no staging\n\
        memory. Both libraries make an allocation and a copy for each tensor. There are at most three rounds.";
    print_table_header("Loading a model", note, "Work | gpu-runtime | cudarc | Ratio");
    print_pair(
        &format!("{} tensors, {:.2} GiB", tensors.len(), end as f64 / f64::from(1 << 30)),
        &samples,
    );
    Ok(())
}
