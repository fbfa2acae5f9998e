//! Matrix products, by each device's library and by the built-in kernel.

use gpu_algorithms::__private::Overrides;
use gpu_algorithms::{Algorithms, Float, GemmLibrary, Matrix};
use gpu_runtime::{ErrorKind, MemoryKind};
use gpu_tests::{Case, Skip, Target, cases};
use half::{bf16, f16};

use super::samples::{self, Sample};
use super::{Setting, for_types, in_each_form, in_own_form, unwritten, with};
use crate::refused;

pub const CASES: &[Case] = cases![
    the_built_in_kernel_multiplies_every_layout,
    the_library_multiplies_every_layout,
    a_graph_and_several_threads_share_the_library,
    a_matrix_that_does_not_fit_is_refused,
];

/// How the test stores one operand, which is `rows` by `columns` after any transposition.
#[derive(Clone, Copy, Debug)]
struct Layout {
    batches: usize,
    rows: usize,
    columns: usize,
    is_transposed: bool,
    gap: usize,
    is_side_by_side: bool,
}

impl Layout {
    fn stored(&self) -> (usize, usize) {
        if self.is_transposed { (self.columns, self.rows) } else { (self.rows, self.columns) }
    }

    /// Returns the strides of a batch and of a row.
    fn strides(&self) -> (usize, usize) {
        let (rows, columns) = self.stored();
        let width = columns + self.gap;
        if self.is_side_by_side {
            (width, width * self.batches)
        } else {
            (rows * width + self.gap, width)
        }
    }

    fn at(&self, batch: usize, row: usize, column: usize) -> usize {
        let (row, column) = if self.is_transposed { (column, row) } else { (row, column) };
        batch % self.batches * self.strides().0 + row * self.strides().1 + column
    }

    fn len(&self) -> usize {
        if self.rows * self.columns == 0 {
            0
        } else {
            self.at(self.batches - 1, self.rows - 1, self.columns - 1) + 1
        }
    }

    fn describe<E>(&self, elements: E) -> Matrix<E> {
        let ((rows, columns), (batch_stride, row_stride)) = (self.stored(), self.strides());
        let matrix = Matrix::new(elements, rows, columns)
            .batch(self.batches)
            .batch_stride(batch_stride)
            .row_stride(row_stride);
        if self.is_transposed { matrix.transposed() } else { matrix }
    }
}

fn check_layouts<T: Sample + Float>(setting: &Setting) {
    let shapes = [
        [1, 1, 1],
        [5, 7, 3],
        [1, 259, 37],
        [33, 1, 17],
        [9, 4, 1],
        [4, 3, 0],
        [0, 3, 2],
        [65, 33, 18],
        [260, 257, 9],
        [2, 3, 700],
    ];
    let turns = if setting.is_simulated() { 8 } else { 80 };
    for (turn, [rows, columns, depth]) in shapes.into_iter().cycle().take(turns).enumerate() {
        let mut random = fastrand::Rng::with_seed(turn as u64);
        let batches = random.choice([1, 1, 3]).unwrap();
        let mut layout = |rows, columns, may_be_shared: bool| Layout {
            batches: if may_be_shared && random.u8(..4) == 0 { 1 } else { batches },
            rows,
            columns,
            is_transposed: random.bool(),
            gap: random.choice([0, 0, 1, 3]).unwrap(),
            is_side_by_side: random.bool(),
        };
        let [of_a, of_b, of_c] =
            [layout(rows, depth, true), layout(depth, columns, true), layout(rows, columns, false)];
        let (alpha, beta) =
            random.choice([(1.0, 0.0), (-0.5, 0.0), (1.0, 1.0), (2.0, -0.5), (0.0, 2.0)]).unwrap();
        let [a, b] =
            [(of_a, 0), (of_b, 1)].map(|(it, seed)| samples::small::<T>(it.len(), turn + seed));

        let mut c = unwritten::<T>(of_c.len());
        let mut expected = c.clone();
        for (batch, row, column) in (0..batches * rows * columns)
            .map(|it| (it / columns / rows, it / columns % rows, it % columns))
        {
            let at = of_c.at(batch, row, column);
            let old = (at % 5) as f64;
            c[at] = T::from_f64(if beta == 0.0 { f64::NAN } else { old });
            let products = (0..depth).map(|k| {
                a[of_a.at(batch, row, k)].to_f64() * b[of_b.at(batch, k, column)].to_f64()
            });
            expected[at] = T::from_f64(alpha * products.sum::<f64>() + beta * old);
        }
        let (a, b, mut c) =
            (setting.place(&a, turn), setting.place(&b, turn / 2), setting.place(&c, turn / 4));
        setting
            .stream
            .gemm(
                of_c.describe(c.view_mut()),
                of_a.describe(a.view()),
                of_b.describe(b.view()),
                alpha,
                beta,
            )
            .unwrap();
        let wrong = c
            .read()
            .into_iter()
            .zip(expected)
            .enumerate()
            .find(|(_, (found, expected))| found != expected);
        assert_eq!(wrong, None, "{alpha} times {of_a:?} times {of_b:?} plus {beta} times {of_c:?}");
    }
}

fn the_built_in_kernel_multiplies_every_layout(target: &Target) -> Result<(), Skip> {
    in_each_form(target, |setting| {
        with(Overrides { no_gemm_library: true, ..Overrides::get() }, || {
            assert_eq!(setting.stream.gemm_library::<f32>(), GemmLibrary::BuiltIn);
            for_types!(check_layouts(setting): f32; f64, f16, bf16);
        });
    })
}

/// Skips the test if the device's library is missing, or would be simulated.
fn needs_library(target: &Target) -> Result<(), Skip> {
    target.needs_speed()?;
    let expected = match target.backend {
        "cuda" => GemmLibrary::Cublas,
        "hip" => GemmLibrary::Hipblas,
        "opencl" => GemmLibrary::Clblast,
        _ => GemmLibrary::Cpu,
    };
    match target.open().stream().gemm_library::<f32>() {
        GemmLibrary::BuiltIn if target.backend != "host" => {
            return Err(Skip("the library is not installed"));
        }
        found => assert_eq!(found, expected),
    }
    if target.backend == "opencl" { target.only_on_request() } else { Ok(()) }
}

fn the_library_multiplies_every_layout(target: &Target) -> Result<(), Skip> {
    needs_library(target)?;
    in_own_form(target, |it| for_types!(check_layouts(it): f32; f64, f16, bf16))
}

fn a_graph_and_several_threads_share_the_library(target: &Target) -> Result<(), Skip> {
    const N: usize = 48;
    needs_library(target)?;
    in_own_form(target, |Setting { stream, .. }| {
        let mut a = stream.zeros::<f32>(N * N).unwrap();
        let mut c = stream.zeros::<f32>(N * N).unwrap();
        let builder = stream.new_graph();
        let square = Matrix::new(&a, N, N);
        builder.gemm(Matrix::new(&mut c, N, N), square, square, 1.0, 1.0).unwrap();
        let graph = builder.build().unwrap();
        for value in [1.0, 2.0] {
            stream.fill(&mut a, value).and_then(|()| stream.replay(&graph)).unwrap();
        }
        assert!(stream.download(&c).unwrap() == [5.0 * N as f32; N * N]);

        // PoCL 7 cannot share a `cl_mem` with a library's calls on other threads.
        let threads = if target.backend == "opencl" { 1 } else { 4 };
        std::thread::scope(|scope| {
            for factor in (1..=threads).map(f64::from) {
                let square = Matrix::new(&a, N, N);
                scope.spawn(move || {
                    let mut c = stream.zeros::<f32>(N * N).unwrap();
                    (0..20).for_each(|_| {
                        stream.gemm(Matrix::new(&mut c, N, N), square, square, factor, 1.0).unwrap()
                    });
                    assert!(
                        stream.download(&c).unwrap() == [80.0 * factor as f32 * N as f32; N * N]
                    );
                });
            }
        });
    })
}

fn a_matrix_that_does_not_fit_is_refused(target: &Target) -> Result<(), Skip> {
    in_own_form(target, |setting| {
        let stream = &setting.stream;
        let x = stream.zeros::<f32>(24).unwrap();
        let mut c = setting.output::<f32>(12, 0);
        let (a, b) = (Matrix::new(&x, 2, 4), Matrix::new(&x, 4, 3));
        let mut gemm = |a, b, batches, stride| {
            stream.gemm(
                Matrix::new(c.view_mut(), 2, 3).batch(batches).batch_stride(stride),
                a,
                b,
                1.0,
                0.0,
            )
        };
        refused(
            gemm(a, b.transposed(), 1, 6),
            ErrorKind::LengthMismatch,
            &["`a` is 2 by 4", "`b` is 3 by 4", "2 by 3"],
        );
        refused(
            gemm(a.batch(3), b, 2, 6),
            ErrorKind::LengthMismatch,
            &["`a` has 3 matrices", "`c` has 2"],
        );
        refused(
            gemm(a, b.row_stride(8), 1, 6),
            ErrorKind::OutOfBounds,
            &["`b` needs 27", "has 24"],
        );
        refused(gemm(a, b.row_stride(usize::MAX), 1, 6), ErrorKind::OutOfBounds, &["`b`"]);
        refused(gemm(a, b, 3, 6), ErrorKind::OutOfBounds, &["`c` needs 18", "has 12"]);
        refused(gemm(a.row_stride(3), b, 1, 6), ErrorKind::InvalidValue, &["rows of 4", "only 3"]);
        refused(gemm(a, b, 2, 5), ErrorKind::Overlap, &["batch stride of 5"]);
        refused(gemm(a, b, 2, 0), ErrorKind::Overlap, &["batch stride of 0"]);
        if !setting.is_simulated() {
            let pinned = stream.alloc_shared::<f32>(MemoryKind::Pinned, 8).unwrap();
            let from_pinned = stream.gemm(
                Matrix::new(c.view_mut(), 2, 3),
                Matrix::new(&pinned, 2, 4),
                b,
                1.0,
                0.0,
            );
            refused(from_pinned, ErrorKind::ArgumentMismatch, &["pinned memory"]);
        }
        c.assert_is(&[], "refused");
    })
}
