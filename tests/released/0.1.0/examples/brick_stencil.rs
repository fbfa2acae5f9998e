//! Sweeps a 7-point stencil over a grid that is stored as bricks with an adjacency table, and compares the
//! result with a sweep over a plain array. The whole structure goes to the device, and back, in one call.

use std::sync::Arc;

use anyhow::{Result, ensure};
use gpu_runtime::{Device, Grid, Mirror};

const SOURCE: &str = include_str!("brick_stencil.c");

/// Cells along a brick's edge, as in the kernel.
const EDGE: usize = 8;
const BRICKS: [usize; 3] = [6, 5, 4];
const SWEEPS: usize = 4;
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
    /// They take turns as source and destination, and share one adjacency table.
    fields: [Field; 2],
}

fn main() -> Result<()> {
    let cells = BRICKS.map(|count| count * EDGE);
    let mut plain: Vec<f32> = points(cells).map(|_| f32::from(fastrand::u8(..))).collect();

    // Bricks lie in memory in any order: only the table says which is next to which.
    let mut place: Vec<usize> = (0..BRICKS.iter().product()).collect();
    fastrand::shuffle(&mut place);
    let locate = |cell: [usize; 3]| {
        (place[index(cell.map(|it| it / EDGE), BRICKS)], index(cell.map(|it| it % EDGE), [EDGE; 3]))
    };
    let mut adjacency = vec![[-1; 6]; place.len()];
    for brick in points(BRICKS) {
        let across = |step| {
            neighbour(brick, step, BRICKS).map_or(-1, |other| place[index(other, BRICKS)] as i32)
        };
        adjacency[place[index(brick, BRICKS)]] = STEPS.map(across);
    }
    let adjacency: Arc<[[i32; 6]]> = adjacency.into();
    let field = || Field {
        adjacency: adjacency.clone(),
        bricks: vec![[0.0; EDGE * EDGE * EDGE]; place.len()],
    };
    // Powers of two and small whole numbers keep every sum exact, so the results must be equal.
    let mut problem = Problem { weights: [0.25, 0.125], fields: [field(), field()] };
    for (cell, &value) in points(cells).zip(&plain) {
        let (brick, at) = locate(cell);
        problem.fields[0].bricks[brick][at] = value;
    }

    let device = Device::open_default()?;
    let (stream, sweep) =
        (device.stream(), device.compile(&(Problem::c_declaration() + SOURCE))?.kernel("sweep")?);
    let mut mirrored = stream.mirror(&problem)?;
    for round in 0..SWEEPS {
        // SAFETY: the kernel keeps within the bricks, and the table names only bricks that exist.
        unsafe {
            stream.launch(&sweep, Grid::for_len(plain.len()), (&mut mirrored, round as u32 % 2))?
        };
        plain = sweep_plain(&plain, cells, problem.weights);
    }
    stream.download_mirror(&mut problem, &mirrored)?;

    for (cell, &expected) in points(cells).zip(&plain) {
        let (brick, at) = locate(cell);
        let found = problem.fields[SWEEPS % 2].bricks[brick][at];
        ensure!(
            found == expected,
            "cell {cell:?} is {found}, where the plain sweep gives {expected}"
        );
    }
    println!(
        "{SWEEPS} sweeps of {} cells in {} bricks on {} match the plain array",
        plain.len(),
        place.len(),
        device.info()
    );
    Ok(())
}

fn sweep_plain(values: &[f32], size: [usize; 3], [own, other]: [f32; 2]) -> Vec<f32> {
    let around = |cell| {
        STEPS
            .iter()
            .filter_map(|&step| neighbour(cell, step, size))
            .map(|it| values[index(it, size)])
            .sum::<f32>()
    };
    points(size).map(|cell| own * values[index(cell, size)] + other * around(cell)).collect()
}

/// In the order of `index`.
fn points([width, height, depth]: [usize; 3]) -> impl Iterator<Item = [usize; 3]> {
    (0..width * height * depth)
        .map(move |at| [at % width, at / width % height, at / width / height])
}

fn index([x, y, z]: [usize; 3], [width, height, _]: [usize; 3]) -> usize {
    (z * height + y) * width + x
}

fn neighbour(point: [usize; 3], step: [isize; 3], size: [usize; 3]) -> Option<[usize; 3]> {
    let moved =
        |axis: usize| point[axis].checked_add_signed(step[axis]).filter(|&it| it < size[axis]);
    Some([moved(0)?, moved(1)?, moved(2)?])
}
