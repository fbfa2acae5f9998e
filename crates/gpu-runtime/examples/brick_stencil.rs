//! Applies a 7-point stencil to a 3D grid, and compares the result with the same stencil on a plain array.
//!
//! The grid is stored as small cubes, called bricks, with a table of each brick's neighbours. `#[derive(Mirror)]` lets
//! one call copy the whole nested structure to the device, and another copy it back.

use std::sync::Arc;

use anyhow::{Result, ensure};
use gpu_runtime::{Device, Grid, Mirror};

const SOURCE: &str = include_str!("brick_stencil.c");

/// The number of cells along a brick's edge. It must match `EDGE` in the kernel.
const EDGE: usize = 8;
/// The number of bricks along each axis.
const BRICKS: [usize; 3] = [6, 5, 4];
const SWEEPS: usize = 4;
/// The offset of the neighbour across each of the six faces.
const STEPS: [[isize; 3]; 6] =
    [[-1, 0, 0], [1, 0, 0], [0, -1, 0], [0, 1, 0], [0, 0, -1], [0, 0, 1]];

#[derive(Mirror)]
struct Field {
    /// For each brick, its neighbour across each face, or -1 at the boundary.
    adjacency: Arc<[[i32; 6]]>,
    bricks: Vec<[f32; EDGE * EDGE * EDGE]>,
}

#[derive(Mirror)]
struct Problem {
    /// The weights of a cell itself and of each neighbour.
    weights: [f32; 2],
    /// The two fields alternate as source and destination, and share one adjacency table.
    fields: [Field; 2],
}

fn main() -> Result<()> {
    let cells = BRICKS.map(|count| count * EDGE);
    let mut plain: Vec<f32> = points(cells).map(|_| f32::from(fastrand::u8(..))).collect();

    // The bricks are stored in a random order, so only the adjacency table says which ones are neighbours.
    let mut position: Vec<usize> = (0..BRICKS.iter().product()).collect();
    fastrand::shuffle(&mut position);
    let locate = |cell: [usize; 3]| {
        let brick = cell.map(|coordinate| coordinate / EDGE);
        let within_brick = cell.map(|coordinate| coordinate % EDGE);
        (position[index(brick, BRICKS)], index(within_brick, [EDGE; 3]))
    };
    let mut adjacency = vec![[-1; 6]; position.len()];
    for brick in points(BRICKS) {
        let across = |step| {
            neighbour(brick, step, BRICKS).map_or(-1, |other| position[index(other, BRICKS)] as i32)
        };
        adjacency[position[index(brick, BRICKS)]] = STEPS.map(across);
    }
    let adjacency: Arc<[[i32; 6]]> = adjacency.into();
    let field = || Field {
        adjacency: adjacency.clone(),
        bricks: vec![[0.0; EDGE * EDGE * EDGE]; position.len()],
    };
    // Powers of two and small whole numbers keep every sum exact, so the results must be equal.
    let mut problem = Problem { weights: [0.25, 0.125], fields: [field(), field()] };
    for (cell, &value) in points(cells).zip(&plain) {
        let (brick, at) = locate(cell);
        problem.fields[0].bricks[brick][at] = value;
    }

    let device = Device::open_default()?;
    let stream = device.stream();
    let sweep = device.compile(&(Problem::c_declaration() + SOURCE))?.kernel("sweep")?;
    let mut mirrored = stream.mirror(&problem)?;
    for round in 0..SWEEPS {
        // SAFETY: the kernel stays within the bricks, and the adjacency table refers only to bricks that exist.
        unsafe {
            stream.launch(&sweep, Grid::for_len(plain.len()), (&mut mirrored, round as u32 % 2))?
        };
        plain = sweep_plain(&plain, cells, problem.weights);
    }
    stream.download_mirror(&mut problem, &mirrored)?;

    for (cell, &expected) in points(cells).zip(&plain) {
        let (brick, at) = locate(cell);
        let found = problem.fields[SWEEPS % 2].bricks[brick][at];
        ensure!(found == expected, "cell {cell:?} is {found}, but the plain array has {expected}");
    }
    println!(
        "{SWEEPS} sweeps of {} cells in {} bricks on {} match the plain array",
        plain.len(),
        position.len(),
        device.info()
    );
    Ok(())
}

fn sweep_plain(
    values: &[f32],
    size: [usize; 3],
    [own_weight, neighbour_weight]: [f32; 2],
) -> Vec<f32> {
    let around = |cell| {
        STEPS
            .iter()
            .filter_map(|&step| neighbour(cell, step, size))
            .map(|point| values[index(point, size)])
            .sum::<f32>()
    };
    points(size)
        .map(|cell| own_weight * values[index(cell, size)] + neighbour_weight * around(cell))
        .collect()
}

/// Iterates over every point of a box, in increasing order of [`index`].
fn points([width, height, depth]: [usize; 3]) -> impl Iterator<Item = [usize; 3]> {
    (0..width * height * depth)
        .map(move |at| [at % width, at / width % height, at / width / height])
}

fn index([x, y, z]: [usize; 3], [width, height, _]: [usize; 3]) -> usize {
    (z * height + y) * width + x
}

fn neighbour(point: [usize; 3], step: [isize; 3], size: [usize; 3]) -> Option<[usize; 3]> {
    let moved = |axis: usize| {
        point[axis].checked_add_signed(step[axis]).filter(|&coordinate| coordinate < size[axis])
    };
    Some([moved(0)?, moved(1)?, moved(2)?])
}
