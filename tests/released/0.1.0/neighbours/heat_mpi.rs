//! Heat spreading over a plate whose rows are shared out over any number of MPI ranks, each with its own device.
//! The inner rows are computed while the edge rows travel. Rank 0 then checks the result against one device's.
//!
//! ```sh
//! mpirun -n 3 heat_mpi
//! ```

use std::ops::Range;

use anyhow::{Result, ensure};
use clap::Parser;
use gpu_runtime::{Buffer, Device, Grid, Kernel, MemoryKind, SharedBuffer, Stream};
use mpi::topology::SimpleCommunicator;
use mpi::traits::*;

const SOURCE: &str = "
KERNEL void relax(GLOBAL const float* before, GLOBAL float* after, u64 width, u64 cells) {
    GRID_LOOP(i, cells) {
        const u64 x = i % width, at = i + width;
        const float sides = (x > 0 ? before[at - 1] : 0) + (x + 1 < width ? before[at + 1] : 0);
        after[i] = before[at] + 0.2f * (sides + before[at - width] + before[at + width] - 4 * before[at]);
    }
}";

#[derive(Parser)]
struct Options {
    /// The plate's width and height
    #[arg(long, default_value_t = 500, value_parser = clap::value_parser!(u16).range(1..))]
    size: u16,
    #[arg(long, default_value_t = 100)]
    steps: u32,
    /// Each rank's device
    #[arg(long, default_value = "local-rank")]
    device: String,
}

/// Some rows of the plate, with a ghost row on each side. Beyond the plate it is cold.
struct Strip {
    compute: Stream,
    exchange: Stream,
    relax: Kernel,
    width: usize,
    rows: usize,
    now: Buffer<f32>,
    next: Buffer<f32>,
}

/// The rank on one side, which row goes to it, which comes from it, and the pinned memory that each passes through.
struct Neighbour {
    rank: i32,
    edge: usize,
    ghost: usize,
    outgoing: SharedBuffer<f32>,
    incoming: SharedBuffer<f32>,
}

fn main() {
    let options = Options::parse();
    let universe = mpi::initialize().expect("MPI is started once");
    if let Err(error) = run(&options, &universe.world()) {
        eprintln!("heat_mpi: rank {}: {error:#}", universe.world().rank());
        universe.world().abort(1);
    }
}

fn run(options: &Options, world: &SimpleCommunicator) -> Result<()> {
    let (size, rank, ranks) = (usize::from(options.size), world.rank(), world.size());
    ensure!(size >= ranks as usize, "{size} rows cannot be shared out over {ranks} ranks");
    let first_row = |rank: i32| size * rank as usize / ranks as usize;
    let device = Device::open(&options.device)?;
    let mut strip = Strip::new(&device, size, first_row(rank)..first_row(rank + 1))?;
    let mut neighbours = Vec::new();
    for (rank, edge, ghost) in [(rank - 1, 1, 0), (rank + 1, strip.rows, strip.rows + 1)] {
        let pinned = || strip.exchange.alloc_shared(MemoryKind::Pinned, size);
        if (0..ranks).contains(&rank) {
            neighbours.push(Neighbour {
                rank,
                edge,
                ghost,
                outgoing: pinned()?,
                incoming: pinned()?,
            });
        }
    }
    let mut plate = strip.simulate(options.steps, world, &mut neighbours)?;
    if rank > 0 {
        world.process_at_rank(0).send(&plate);
        return Ok(());
    }
    (1..ranks).for_each(|rank| plate.extend(world.process_at_rank(rank).receive_vec::<f32>().0));
    let alone = Strip::new(&device, size, 0..size)?.simulate(options.steps, world, &mut [])?;
    ensure!(plate == alone, "{ranks} ranks and one disagree");
    let heat: f64 = plate.iter().copied().map(f64::from).sum();
    println!(
        "{ranks} ranks match one exactly, with a total heat of {heat:.3}; rank 0 has {}",
        device.info()
    );
    Ok(())
}

impl Strip {
    fn new(device: &Device, width: usize, rows: Range<usize>) -> Result<Self> {
        let (compute, mut start) = (device.new_stream()?, vec![0.0; width]);
        start
            .extend((rows.start * width..rows.end * width).map(|cell| (cell * 7919 % 1009) as f32));
        start.resize((rows.len() + 2) * width, 0.0);
        let (now, next) = (compute.upload(&start)?, compute.zeros(start.len())?);
        let (exchange, relax) = (device.new_stream()?, device.compile(SOURCE)?.kernel("relax")?);
        Ok(Self { compute, exchange, relax, width, rows: rows.len(), now, next })
    }

    fn simulate(
        &mut self,
        steps: u32,
        world: &SimpleCommunicator,
        neighbours: &mut [Neighbour],
    ) -> Result<Vec<f32>> {
        for _ in 0..steps {
            for it in &mut *neighbours {
                self.exchange
                    .copy(&mut it.outgoing, &self.now.slice(self.cells(it.edge..it.edge + 1))?)?;
            }
            // These rows touch no ghost, so nothing below waits for them.
            self.relax(2..self.rows)?;
            trade(world, neighbours)?;
            for it in &*neighbours {
                let ghost = self.cells(it.ghost..it.ghost + 1);
                self.exchange.copy(&mut self.now.slice_mut(ghost)?, &it.incoming)?;
            }
            self.relax(1..2)?;
            self.relax(self.rows.max(2)..self.rows + 1)?;
            std::mem::swap(&mut self.now, &mut self.next);
        }
        Ok(self.compute.download(&self.now.slice(self.cells(1..self.rows + 1))?)?)
    }

    fn relax(&mut self, rows: Range<usize>) -> Result<()> {
        if rows.is_empty() {
            return Ok(());
        }
        let (around, cells) = (self.cells(rows.start - 1..rows.end + 1), self.cells(rows));
        let (len, before, after) =
            (cells.len(), self.now.slice(around)?, self.next.slice_mut(cells)?);
        // SAFETY: `before` has a row more on each side than `after`.
        Ok(unsafe {
            self.compute.launch(
                &self.relax,
                Grid::for_len(len),
                (before, after, self.width as u64, len as u64),
            )
        }?)
    }

    fn cells(&self, rows: Range<usize>) -> Range<usize> {
        rows.start * self.width..rows.end * self.width
    }
}

/// A loan waits for the copy that fills its memory, and keeps the device out until MPI has finished with it.
fn trade(world: &SimpleCommunicator, neighbours: &mut [Neighbour]) -> Result<()> {
    let lend = |it: &mut Neighbour| {
        Ok((it.rank, it.outgoing.as_view().lend()?, it.incoming.as_view_mut().lend_mut()?))
    };
    let loans: Vec<_> = neighbours.iter_mut().map(lend).collect::<Result<_>>()?;
    mpi::request::scope(|scope| {
        let mut requests = Vec::new();
        for (rank, outgoing, incoming) in &loans {
            let (peer, out, into) =
                (world.process_at_rank(*rank), outgoing.span(), incoming.span());
            // SAFETY: the loans outlive the requests, and give the host these elements.
            unsafe {
                requests.push(peer.immediate_receive_into(
                    scope,
                    std::slice::from_raw_parts_mut(into.host_ptr(), into.len()),
                ));
                requests.push(
                    peer.immediate_send(
                        scope,
                        std::slice::from_raw_parts(out.host_ptr(), out.len()),
                    ),
                );
            }
        }
        requests.into_iter().for_each(|request| request.wait_without_status());
    });
    Ok(())
}
