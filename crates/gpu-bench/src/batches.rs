//! Compares many small copies made in one call with the same copies made in one driver call each.

use anyhow::{Result, ensure};
use gpu_runtime::Mirror;

use crate::peers::Peers;
use crate::report::{print_pair, print_table_header};
use crate::sampling::{Samples, interleaved};

const COUNT: usize = 10_000;
const UPLOAD_BYTES: usize = 1024;

#[derive(Clone, PartialEq, Mirror)]
struct Lists {
    lists: Vec<Vec<u32>>,
}

pub fn run(peers: &Peers, rounds: usize) -> Result<()> {
    let note = "gpu-runtime makes one call. cudarc makes a call for each upload, and an allocation and a copy for\n\
        each vector of the mirror.";
    print_table_header("Many small copies", note, "Work | gpu-runtime | cudarc | Ratio");
    print_pair("10,000 uploads of 1 KiB", &uploads(peers, rounds)?);
    print_pair("A mirror of 10,000 vectors of 16 to 256 B", &mirror(peers, rounds)?);
    Ok(())
}

/// Uploads from separate vectors to every other KiB of one buffer.
fn uploads(peers: &Peers, rounds: usize) -> Result<[Samples; 2]> {
    let mut sources = vec![vec![0_u8; UPLOAD_BYTES]; COUNT];
    let mut ours = peers.ours.zeros::<u8>(2 * UPLOAD_BYTES * COUNT)?;
    let mut theirs = peers.cudarc.alloc_zeros::<u8>(2 * UPLOAD_BYTES * COUNT)?;
    let mut samples: [Samples; 2] = Default::default();
    for index in interleaved(rounds, 2) {
        sources.iter_mut().for_each(|source| fastrand::fill(source));
        samples[index].time(1, || {
            if index == 0 {
                peers.ours.upload_many(
                    ours.chunks_mut(UPLOAD_BYTES).step_by(2).zip(sources.iter().map(Vec::as_slice)),
                )?;
                return Ok(peers.ours.synchronize()?);
            }
            for (offset, source) in (0..).step_by(2 * UPLOAD_BYTES).zip(&sources) {
                peers
                    .cudarc
                    .memcpy_htod(source, &mut theirs.slice_mut(offset..offset + UPLOAD_BYTES))?;
            }
            Ok(peers.cudarc.synchronize()?)
        })?;
        let back = if index == 0 {
            peers.ours.download(&ours)?
        } else {
            peers.cudarc.clone_dtoh(&theirs)?
        };
        ensure!(
            back.chunks(UPLOAD_BYTES).step_by(2).eq(&sources),
            "contender {index} corrupted an upload"
        );
    }
    Ok(samples)
}

/// Uploads many small vectors: as one mirror, or with cudarc as one buffer each. Freeing is not timed.
fn mirror(peers: &Peers, rounds: usize) -> Result<[Samples; 2]> {
    let blank = Lists { lists: (0..COUNT).map(|_| vec![0; fastrand::usize(4..=64)]).collect() };
    let mut value = blank.clone();
    let mut samples: [Samples; 2] = Default::default();
    for index in interleaved(rounds, 2) {
        value.lists.iter_mut().flatten().for_each(|word| *word = fastrand::u32(..));
        let mut back = blank.clone();
        if index == 0 {
            let mirrored = samples[0].time(1, || {
                let mirrored = peers.ours.mirror(&value)?;
                peers.ours.synchronize()?;
                Ok(mirrored)
            })?;
            peers.ours.download_mirror(&mut back, &mirrored)?;
        } else {
            let buffers = samples[1].time(1, || {
                let uploads = value.lists.iter().map(|list| peers.cudarc.clone_htod(list));
                let buffers = uploads.collect::<Result<Vec<_>, _>>()?;
                peers.cudarc.synchronize()?;
                Ok(buffers)
            })?;
            buffers
                .iter()
                .zip(&mut back.lists)
                .try_for_each(|(buffer, list)| peers.cudarc.memcpy_dtoh(buffer, list))?;
        }
        ensure!(back == value, "contender {index} corrupted a vector");
    }
    Ok(samples)
}
