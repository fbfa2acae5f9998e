//! Many small copies in one call, beside a driver call for each.

use anyhow::{Result, ensure};
use gpu_runtime::Mirror;

use crate::peers::Peers;
use crate::sampling::{Samples, interleaved, print_heading, print_pair};

const COUNT: usize = 10_000;
const PIECE: usize = 1024;

#[derive(Clone, PartialEq, Mirror)]
struct Lists {
    lists: Vec<Vec<u32>>,
}

pub fn run(peers: &Peers, rounds: usize) -> Result<()> {
    print_heading("Many small copies", "Work | gpu-runtime | cudarc | Ratio");
    print_pair("10,000 uploads of 1 KiB", &uploads(peers, rounds)?);
    print_pair("A mirror of 10,000 vectors of 16 to 256 B", &mirror(peers, rounds)?);
    Ok(())
}

/// From separate vectors, to every other KiB of one buffer.
fn uploads(peers: &Peers, rounds: usize) -> Result<[Samples; 2]> {
    let mut sources = vec![vec![0_u8; PIECE]; COUNT];
    let (mut ours, mut theirs) = (
        peers.ours.zeros::<u8>(2 * PIECE * COUNT)?,
        peers.cudarc.alloc_zeros::<u8>(2 * PIECE * COUNT)?,
    );
    let mut samples: [Samples; 2] = Default::default();
    for index in interleaved(rounds, 2) {
        sources.iter_mut().for_each(|source| fastrand::fill(source));
        samples[index].time(1, || {
            if index == 0 {
                peers.ours.upload_many(
                    ours.chunks_mut(PIECE).step_by(2).zip(sources.iter().map(Vec::as_slice)),
                )?;
                return Ok(peers.ours.synchronize()?);
            }
            for (at, source) in (0..).step_by(2 * PIECE).zip(&sources) {
                peers.cudarc.memcpy_htod(source, &mut theirs.slice_mut(at..at + PIECE))?;
            }
            Ok(peers.cudarc.synchronize()?)
        })?;
        let back = if index == 0 {
            peers.ours.download(&ours)?
        } else {
            peers.cudarc.clone_dtoh(&theirs)?
        };
        ensure!(
            back.chunks(PIECE).step_by(2).eq(&sources),
            "contender {index} got an upload wrong"
        );
    }
    Ok(samples)
}

/// The peer allocates and copies for each vector. Freeing is not timed.
fn mirror(peers: &Peers, rounds: usize) -> Result<[Samples; 2]> {
    let blank = Lists { lists: (0..COUNT).map(|_| vec![0; fastrand::usize(4..=64)]).collect() };
    let (mut value, mut samples) = (blank.clone(), <[Samples; 2]>::default());
    for index in interleaved(rounds, 2) {
        value.lists.iter_mut().flatten().for_each(|word| *word = fastrand::u32(..));
        let mut back = blank.clone();
        if index == 0 {
            let mirrored = samples[0]
                .time(1, || Ok((peers.ours.mirror(&value)?, peers.ours.synchronize()?).0))?;
            peers.ours.download_mirror(&mut back, &mirrored)?;
        } else {
            let each = || {
                value
                    .lists
                    .iter()
                    .map(|list| peers.cudarc.clone_htod(list))
                    .collect::<Result<Vec<_>, _>>()
            };
            let buffers = samples[1].time(1, || Ok((each()?, peers.cudarc.synchronize()?).0))?;
            buffers
                .iter()
                .zip(&mut back.lists)
                .try_for_each(|(buffer, list)| peers.cudarc.memcpy_dtoh(buffer, list))?;
        }
        ensure!(back == value, "contender {index} got a vector wrong");
    }
    Ok(samples)
}
