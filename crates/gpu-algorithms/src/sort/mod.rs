//! The radix sort, of keys or of pairs.

mod positions;

use gpu_runtime::{DeviceInfo, Enqueue, Module, Result, SharedArray, Untyped, ViewMut};

use self::positions::Positions;
use crate::array::{Output, Words, check_apart, mismatch};
use crate::form::{Form, GROUP_SIZE, LARGE_SHARED_BYTES, Overrides, capability};
use crate::number::NumberType;
use crate::program::Program;

/// The number of values of a digit.
const RADIX: usize = 256;
/// The keys of a tile on a CPU.
const SERIAL_TILE: usize = 1 << 15;
/// The keys for each item of a small tile. Small tiles spread a short input over more of a GPU.
const FEW_KEYS: usize = 8;
/// Inputs of up to this many keys use small tiles.
const SHORT_INPUT: usize = 1 << 19;

/// The order of a sort, and whether it sorts each row on its own.
///
/// By default, it sorts the whole array in ascending order. [`sort_with`](crate::Algorithms::sort_with) has an example.
#[derive(Clone, Copy, Debug, Default)]
#[must_use]
pub struct SortOptions {
    descending: bool,
    row_len: Option<usize>,
}

impl SortOptions {
    /// Returns the default options.
    pub fn new() -> Self {
        Self::default()
    }

    /// Puts the greatest key first. Equal keys still keep their order.
    pub fn descending(self, descending: bool) -> Self {
        Self { descending, ..self }
    }

    /// Sorts each row of `row_len` consecutive elements on its own.
    pub fn rows(self, row_len: usize) -> Self {
        Self { row_len: Some(row_len), ..self }
    }
}

pub(crate) fn sort<'a>(
    target: &impl Enqueue,
    key: NumberType,
    keys: Output<'a>,
    values: Option<Output<'a>>,
    options: SortOptions,
) -> Result<()> {
    let len = keys.len;
    let row_len = options.row_len.unwrap_or(len);
    if let Some(values) = &values {
        values.check_same_len(&keys)?;
        check_apart(&[&keys, values], &[])?;
    }
    if !len.is_multiple_of(row_len) {
        let name = keys.name;
        return Err(mismatch(format!(
            "`{name}` has {len} elements, which is not a whole number of rows of {row_len}"
        )));
    }
    if len == 0 || row_len == 1 {
        return Ok(());
    }

    let words = values.as_ref().map_or(Words { bytes_each: 1, count: 0 }, |it| it.words);
    let is_large = Overrides::get().large_sorts;
    let sort = Sort {
        form: Form::of(target.device()),
        key,
        words,
        // An entry's code takes two bits. If the keys change during the sort, a position may reach twice the length.
        offset: NumberType::unsigned(if is_large || len >= 1 << 29 { 8 } else { 4 }),
        is_short: len <= SHORT_INPUT && !is_large,
        rows: len / row_len,
        row_len,
        flip: key.flip(options.descending),
    };
    let mut no_values = target.alloc(0)?;
    let mut keys = keys.bytes;
    let mut values = values.map(|it| it.bytes);
    let values = values.as_mut().map_or(no_values.as_view_mut(), ViewMut::as_view_mut);
    let pairs = Pairs { keys: keys.as_view_mut(), values };
    if row_len <= sort.longest_row_in_one_group() {
        sort.each_row_in_one_group(target, pairs)
    } else {
        sort.in_passes(target, pairs)
    }
}

/// The bytes of the keys and of their values. There may be no values.
struct Pairs<'a> {
    keys: ViewMut<'a, u8>,
    values: ViewMut<'a, u8>,
}

struct Sort {
    form: Form,
    key: NumberType,
    words: Words,
    offset: NumberType,
    is_short: bool,
    rows: usize,
    row_len: usize,
    flip: u64,
}

impl Sort {
    /// Returns the keys in a tile of a sort in passes.
    ///
    /// A large tile stores longer runs of each digit, which is what limits a GPU. So it is as large as shared memory and
    /// registers allow.
    fn tile(&self, device: &DeviceInfo) -> usize {
        let item_bytes = match self.form {
            Form::Serial => return SERIAL_TILE,
            // OpenCL may have only 32 KiB of shared memory, and its ranking takes half.
            _ if device.shared_memory() < LARGE_SHARED_BYTES => 32,
            Form::MultiPass if device.backend() == "opencl" => 32,
            Form::MultiPass => 64,
            Form::SinglePass if self.words.count == 0 => 144,
            // From Ampere on, CUDA gives a group at least 99 KiB.
            Form::SinglePass if device.backend() == "cuda" && capability(device) >= Some(80) => 192,
            Form::SinglePass => 128,
        };
        let most = item_bytes / self.widest().max(4);
        let is_short = self.is_short || self.row_len < 2 * most * GROUP_SIZE;
        GROUP_SIZE * if is_short { most.min(FEW_KEYS) } else { most }
    }

    /// Returns the bytes of a key or of a value's word, whichever has more.
    fn widest(&self) -> usize {
        self.key.bytes.max(self.words.bytes_each)
    }

    fn longest_row_in_one_group(&self) -> usize {
        match self.form {
            Form::Serial => SERIAL_TILE,
            Form::MultiPass => GROUP_SIZE * FEW_KEYS / 2,
            Form::SinglePass => GROUP_SIZE * FEW_KEYS,
        }
    }

    fn load(&self, target: &impl Enqueue, gpu_file: &'static str, tile: usize) -> Result<Module> {
        let file = if self.form == Form::Serial { "sort_serial.c" } else { gpu_file };
        let resident = if self.words.count == 0 { 3 } else { 2 };
        Program::new(file, self.form)
            .stored(self.key)
            .moved(self.words)
            .text("Offset", self.offset.name)
            .number("TILE", tile)
            .number("KEYS", tile / GROUP_SIZE)
            .number("RESIDENT", resident)
            .load(target.device())
    }

    fn flip(&self) -> Untyped<&[u8]> {
        Untyped(self.key.bits_argument(&self.flip))
    }

    fn each_row_in_one_group(&self, target: &impl Enqueue, pairs: Pairs<'_>) -> Result<()> {
        let Pairs { keys, values } = pairs;
        let longest = self.longest_row_in_one_group();
        let is_serial = self.form == Form::Serial;
        // A GPU's tile costs the same however little it holds, and the rows in it are told apart by one digit.
        let tile = if !is_serial && self.row_len <= longest / 2 { longest / 2 } else { longest };
        let group_rows = (tile / self.row_len).min(if is_serial { tile } else { RADIX });
        let kernel = self.load(target, "sort_rows.c", tile)?.kernel("sort_rows")?;
        let grid = self.form.grid(self.rows.div_ceil(group_rows));
        let [row_len, group_rows] = [self.row_len, group_rows].map(|it| it as u32);
        if !is_serial {
            let args =
                (Untyped(keys), Untyped(values), self.rows, row_len, group_rows, self.flip());
            // SAFETY: the keys and the values have `rows` rows, and a group's rows fit in a tile.
            return unsafe { target.launch(&kernel, grid, args) };
        }
        let mut spare_keys = target.alloc::<u8>(keys.len())?;
        let mut spare_values = target.alloc::<u8>(values.len())?;
        let args = (
            Untyped(keys),
            Untyped(values),
            Untyped(spare_keys.as_view_mut()),
            Untyped(spare_values.as_view_mut()),
            self.rows,
            row_len,
            group_rows,
            self.flip(),
        );
        // SAFETY: all four arrays have `rows` rows.
        unsafe { target.launch(&kernel, grid, args) }
    }

    /// Everything that can run out of memory or fail to compile comes before the first pass.
    fn in_passes(&self, target: &impl Enqueue, pairs: Pairs<'_>) -> Result<()> {
        let tile = self.tile(target.device().info());
        let module = self.load(target, "sort_tiles.c", tile)?;
        let scatter = module.kernel("scatter_tiles")?;
        let row_tiles = self.row_len.div_ceil(tile);
        let grid = self.form.grid(self.rows * row_tiles);
        let mut spare_keys = target.alloc::<u8>(pairs.keys.len())?;
        let mut spare_values = target.alloc::<u8>(pairs.values.len())?;
        let mut positions = Positions::new(self, target, &module, row_tiles, pairs.keys.as_view())?;

        let sorted_bytes = if self.form == Form::Serial { 0 } else { tile * self.widest() };
        // This shortens the views' lifetime to that of the spare buffers.
        let mut from = Pairs { ..pairs };
        let mut to = Pairs { keys: spare_keys.as_view_mut(), values: spare_values.as_view_mut() };
        for pass in 0..self.key.bytes as u32 {
            let args = (
                Untyped(to.keys.as_view_mut()),
                Untyped(to.values.as_view_mut()),
                Untyped(from.keys.as_view()),
                Untyped(from.values.as_view()),
                Untyped(positions.for_pass(self, target, &module, from.keys.as_view(), pass)?),
                self.rows * self.row_len,
                self.row_len,
                row_tiles as u32,
                self.flip(),
                pass,
                SharedArray::<u64>::new(sorted_bytes / 8),
            );
            // SAFETY: all four arrays have that many elements, and the kernel stores nothing past them. The positions have
            // an entry for each tile and digit, and the shared array holds a tile.
            unsafe { target.launch(&scatter, grid, args) }?;
            std::mem::swap(&mut from, &mut to);
        }
        if self.key.bytes % 2 == 1 {
            target.copy(&mut to.values, &from.values)?;
            target.copy(&mut to.keys, &from.keys)?;
        }
        Ok(())
    }
}
