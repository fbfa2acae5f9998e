//! The radix sort, of keys or of pairs.

use gpu_runtime::{Buffer, Enqueue, Module, Result, Untyped, View, ViewMut};

use crate::array::{Output, Words, check_apart, mismatch};
use crate::form::{Form, GROUP_SIZE, Overrides, tuned};
use crate::number::NumberType;
use crate::operator::{Kind, Operation};
use crate::program::Program;
use crate::scan::{Mode, Scan};

/// The number of values of a digit.
const RADIX: usize = 256;
/// `COUNTERS` in `sort_tiles.c`.
const COUNTERS: usize = 32;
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
        // Two bits of an entry are taken by its code.
        offset: NumberType::unsigned(if is_large || len >= 1 << 30 { 8 } else { 4 }),
        is_short: len <= tuned("SHORT", SHORT_INPUT) && !is_large,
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
    /// Returns how many keys each item of a GPU can hold, as far as shared memory and registers allow.
    fn keys_per_item(&self, device_has_warps: bool) -> usize {
        let widest = self.key.bytes.max(self.words.bytes_each).max(4);
        let bytes = match self.form {
            Form::SinglePass if self.words.count == 0 => tuned("SK", 128),
            Form::SinglePass => tuned("SP", 96),
            _ if device_has_warps => 64,
            _ => 32,
        };
        bytes / widest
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
        let resident = if self.words.count == 0 { tuned("SKR", 4) } else { tuned("SPR", 3) };
        Program::new(file, self.form)
            .stored(self.key)
            .moved(self.words)
            .text("Offset", self.offset.name)
            .number("TILE", tile)
            .number("KEYS", tile / GROUP_SIZE)
            .number("RESIDENT", resident)
            .number("LOOK_BACK", tuned("SL", 4))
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
        let most = self.keys_per_item(target.device().info().backend() != "opencl");
        let tile = match self.form {
            Form::Serial => SERIAL_TILE,
            _ if self.is_short || self.row_len < 2 * most * GROUP_SIZE => {
                most.min(tuned("FEW", FEW_KEYS)) * GROUP_SIZE
            }
            _ => most * GROUP_SIZE,
        };
        let module = self.load(target, "sort_tiles.c", tile)?;
        let scatter = module.kernel("scatter_tiles")?;
        let row_tiles = self.row_len.div_ceil(tile);
        let grid = self.form.grid(self.rows * row_tiles);
        let mut spare_keys = target.alloc::<u8>(pairs.keys.len())?;
        let mut spare_values = target.alloc::<u8>(pairs.values.len())?;
        let mut positions = Positions::new(self, target, &module, row_tiles, pairs.keys.as_view())?;

        let mut from = Pairs { ..pairs };
        let mut to = Pairs { keys: spare_keys.as_view_mut(), values: spare_values.as_view_mut() };
        for pass in 0..self.key.bytes as u32 {
            let args = (
                Untyped(to.keys.as_view_mut()),
                Untyped(to.values.as_view_mut()),
                Untyped(from.keys.as_view()),
                Untyped(from.values.as_view()),
                Untyped(positions.for_pass(self, target, &module, from.keys.as_view(), pass)?),
                self.row_len,
                row_tiles as u32,
                self.flip(),
                pass,
            );
            // SAFETY: all four arrays have the keys' length. The positions come from counts of these same keys, so each
            // key and value goes to a place of its own.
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

/// The scratch memory from which a pass learns where each tile's keys go.
enum Positions {
    /// The tiles of a pass work it out among themselves.
    LookBack(Buffer<u8>),
    /// Before each pass, each tile's digits are counted, and the counts are scanned.
    Scanned { counts: Buffer<u8>, offsets: Buffer<u8>, scan: Scan, row_tiles: usize },
}

impl Positions {
    fn new(
        sort: &Sort,
        target: &impl Enqueue,
        module: &Module,
        row_tiles: usize,
        keys: View<'_, u8>,
    ) -> Result<Self> {
        let entries = sort.rows * row_tiles * RADIX;
        if sort.form != Form::SinglePass {
            return Ok(Self::Scanned {
                counts: target.alloc(entries * sort.offset.bytes)?,
                offsets: target.alloc(entries * sort.offset.bytes)?,
                scan: Scan::new(
                    target,
                    &Operation { number: sort.offset, kind: Kind::Sum },
                    entries,
                )?,
                row_tiles,
            });
        }
        let counts = sort.rows * sort.key.bytes * RADIX;
        let mut state = target.zeros((COUNTERS + counts + entries) * sort.offset.bytes)?;
        let part_len = Form::part_len(
            target.device(),
            sort.rows * sort.row_len,
            8 * GROUP_SIZE,
            tuned("SH", 16),
        );
        let parts = sort.row_len.div_ceil(part_len);
        let args = (
            Untyped(state.as_view_mut()),
            Untyped(keys),
            sort.row_len,
            part_len,
            parts as u32,
            sort.flip(),
        );
        // SAFETY: each group reads its part of a row, and the state has counts for each row and pass.
        unsafe {
            target.launch(&module.kernel("count_parts")?, sort.form.grid(sort.rows * parts), args)
        }?;
        Ok(Self::LookBack(state))
    }

    /// Returns the argument for `scatter_tiles`. `keys` are those that it will read.
    fn for_pass(
        &mut self,
        sort: &Sort,
        target: &impl Enqueue,
        module: &Module,
        keys: View<'_, u8>,
        pass: u32,
    ) -> Result<ViewMut<'_, u8>> {
        let (counts, offsets, scan, row_tiles) = match self {
            Self::LookBack(state) => return Ok(state.as_view_mut()),
            Self::Scanned { counts, offsets, scan, row_tiles } => {
                (counts, offsets, scan, *row_tiles)
            }
        };
        let tiles = sort.rows * row_tiles;
        let len = tiles * RADIX;
        let mut counts = Output { len, ..Output::new("counts", counts)? };
        let mut offsets = Output { len, ..Output::new("offsets", offsets)? };
        let args = (counts.arg(), Untyped(keys), sort.row_len, row_tiles as u32, sort.flip(), pass);
        // SAFETY: each group reads its tile. Both buffers have an offset for each tile and digit, as the scan expects.
        unsafe {
            target.launch(&module.kernel("count_tiles")?, sort.form.grid(tiles), args)?;
            scan.run(target, &mut offsets, &counts.as_input(), Mode::Exclusive)?;
        }
        Ok(offsets.bytes)
    }
}
