//! Running a kernel that is built on `tiles.h`, in which each tile needs the total of the tiles before it.

use gpu_runtime::{Buffer, Enqueue, Grid, Kernel, Result};

use crate::form::{Form, GROUP_SIZE, LARGE_SHARED_BYTES};
use crate::program::Program;

/// The elements of a tile on a CPU. They fit in a core's cache.
const SERIAL_TILE: usize = 1 << 15;
/// `COUNTER_WORDS` in `tiles.h`.
const COUNTER_WORDS: usize = 16;

/// A compiled kernel with its scratch memory, ready to run over `len` elements any number of times.
pub(crate) struct Tiles {
    form: Form,
    kernel: Kernel,
    /// It is `None` if one launch is enough.
    scan_totals: Option<Kernel>,
    count: usize,
    state: Buffer<u64>,
}

/// The sizes that decide how long a tile is, and how much scratch memory it needs.
pub(crate) struct Sizes {
    /// The most bytes of elements that an item can hold in a single-pass kernel.
    pub(crate) per_item: usize,
    /// The bytes that an item keeps in registers for each element.
    pub(crate) held: usize,
    /// At least the bytes of the kernel's `Total`.
    pub(crate) total: usize,
}

impl Tiles {
    pub(crate) fn new(
        target: &impl Enqueue,
        program: impl FnOnce(Form) -> Program,
        kernel: &str,
        sizes: Sizes,
        len: usize,
    ) -> Result<Self> {
        let form = Form::of(target.device());
        // A large tile keeps memory busy while its group waits for the earlier ones. Where none waits, a smaller one
        // fits every GPU's shared memory.
        let has_room = target.device().info().shared_memory() >= LARGE_SHARED_BYTES;
        let item_bytes = if form == Form::SinglePass && has_room { sizes.per_item } else { 64 };
        let vectors = (item_bytes / sizes.held.max(4) / 4).max(1);
        let tile = if form == Form::Serial { SERIAL_TILE } else { 4 * vectors * GROUP_SIZE };
        let program = program(form).number("VECTORS", vectors).number("TILE", tile);
        let module = program.load(target.device())?;

        let count = len.div_ceil(tile);
        let is_multi_pass = count > 1 && form != Form::SinglePass;
        let words = match form {
            _ if count <= 1 => 0,
            Form::SinglePass => COUNTER_WORDS + 2 * count * sizes.total.div_ceil(4),
            _ => count * sizes.total.div_ceil(8),
        };
        Ok(Self {
            form,
            kernel: module.kernel(kernel)?,
            scan_totals: is_multi_pass.then(|| module.kernel("scan_totals")).transpose()?,
            count,
            state: target.alloc(words)?,
        })
    }

    /// Calls `launch` for each stage. It must launch the kernel on that grid, with the state and the stage as the last
    /// arguments.
    pub(crate) fn run(
        &mut self,
        target: &impl Enqueue,
        mut launch: impl FnMut(&Kernel, Grid, &mut Buffer<u64>, u32) -> Result<()>,
    ) -> Result<()> {
        let grid = self.form.grid(self.count);
        match &self.scan_totals {
            Some(scan_totals) => {
                launch(&self.kernel, grid, &mut self.state, 0)?;
                let args = (&mut self.state, self.count as u32);
                // SAFETY: the state has a total for each tile.
                unsafe { target.launch(scan_totals, self.form.grid(1), args) }?;
            }
            None => target.fill(&mut self.state, 0)?,
        }
        launch(&self.kernel, grid, &mut self.state, 1)
    }
}
