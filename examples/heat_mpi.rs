//! Simulates heat spreading over a plate whose rows are divided among any number of MPI ranks, each with a device.
//!
//! Each step computes the inner rows while the edge rows are exchanged with the neighbouring ranks. At the end, rank 0
//! checks the result against a simulation on a single device.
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
    /// The plate's width and height, in cells
    #[arg(long, default_value_t = 500, value_parser = clap::value_parser!(u16).range(1..))]
    size: u16,
    /// The number of time steps
    #[arg(long, default_value_t = 100)]
    steps: u32,
    /// The selector of the device that each rank opens
    #[arg(long, default_value = "local-rank")]
    device: String,
}

/// One rank's rows of the plate, plus a ghost row on each side that holds a copy of the neighbour's edge row. The
/// temperature outside the plate is zero.
struct Strip {
    compute: Stream,
    exchange: Stream,
    relax: Kernel,
    width: usize,
    rows: usize,
    now: Buffer<f32>,
    next: Buffer<f32>,
}

/// The rank on one side of a strip.
struct Neighbour {
    rank: i32,
    /// The row that is sent to the neighbour, through the pinned buffer `outgoing`.
    edge: usize,
    /// The row that is received from the neighbour, through the pinned buffer `incoming`.
    ghost: usize,
    outgoing: SharedBuffer<f32>,
    incoming: SharedBuffer<f32>,
}

fn main() {
    let options = Options::parse();
    let universe = mpi::initialize().expect("MPI has not been initialised before");
    if let Err(error) = run(&options, &universe.world()) {
        eprintln!("heat_mpi: rank {}: {error:#}", universe.world().rank());
        universe.world().abort(1);
    }
}

fn run(options: &Options, world: &SimpleCommunicator) -> Result<()> {
    let size = usize::from(options.size);
    let rank = world.rank();
    let ranks = world.size();
    ensure!(size >= ranks as usize, "{size} rows cannot be divided among {ranks} ranks");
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
    for rank in 1..ranks {
        plate.extend(world.process_at_rank(rank).receive_vec::<f32>().0);
    }
    let expected = Strip::new(&device, size, 0..size)?.simulate(options.steps, world, &mut [])?;
    ensure!(plate == expected, "the result of {ranks} ranks differs from that of a single device");
    let heat: f64 = plate.iter().copied().map(f64::from).sum();
    println!(
        "{ranks} ranks match a single device exactly, with a total heat of {heat:.3}; rank 0 uses {}",
        device.info()
    );
    Ok(())
}

impl Strip {
    fn new(device: &Device, width: usize, rows: Range<usize>) -> Result<Self> {
        let compute = device.new_stream()?;
        // Arbitrary starting temperatures, between two ghost rows of zeros.
        let mut start = vec![0.0; width];
        start
            .extend((rows.start * width..rows.end * width).map(|cell| (cell * 7919 % 1009) as f32));
        start.resize((rows.len() + 2) * width, 0.0);
        let now = compute.upload(&start)?;
        let next = compute.zeros(start.len())?;
        let exchange = device.new_stream()?;
        let relax = device.compile(SOURCE)?.kernel("relax")?;
        Ok(Self { compute, exchange, relax, width, rows: rows.len(), now, next })
    }

    fn simulate(
        &mut self,
        steps: u32,
        world: &SimpleCommunicator,
        neighbours: &mut [Neighbour],
    ) -> Result<Vec<f32>> {
        for _ in 0..steps {
            for neighbour in &mut *neighbours {
                let edge = self.cells(neighbour.edge..neighbour.edge + 1);
                self.exchange.copy(&mut neighbour.outgoing, &self.now.slice(edge)?)?;
            }
            // The inner rows read no ghost row, so the exchange below does not wait for this kernel.
            self.relax(2..self.rows)?;
            exchange_rows(world, neighbours)?;
            for neighbour in &*neighbours {
                let ghost = self.cells(neighbour.ghost..neighbour.ghost + 1);
                self.exchange.copy(&mut self.now.slice_mut(ghost)?, &neighbour.incoming)?;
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
        let around = self.cells(rows.start - 1..rows.end + 1);
        let cells = self.cells(rows);
        let len = cells.len();
        let before = self.now.slice(around)?;
        let after = self.next.slice_mut(cells)?;
        // SAFETY: the kernel writes the `len` cells of `after`, and `before` has an extra row on each side to read.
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

/// Sends each neighbour's `outgoing` row and receives its `incoming` row.
///
/// MPI accesses the pinned buffers through loans. Taking a loan waits for the copies that use the buffer, and the loan
/// stops the device from making a conflicting access until MPI has finished.
fn exchange_rows(world: &SimpleCommunicator, neighbours: &mut [Neighbour]) -> Result<()> {
    let lend = |neighbour: &mut Neighbour| {
        Ok((
            neighbour.rank,
            neighbour.outgoing.as_view().lend()?,
            neighbour.incoming.as_view_mut().lend_mut()?,
        ))
    };
    let loans: Vec<_> = neighbours.iter_mut().map(lend).collect::<Result<_>>()?;
    mpi::request::scope(|scope| {
        let mut requests = Vec::new();
        for (rank, outgoing, incoming) in &loans {
            let peer = world.process_at_rank(*rank);
            let out = outgoing.span();
            let into = incoming.span();
            // SAFETY: the loans outlive the requests, and give the host access to these elements.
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
