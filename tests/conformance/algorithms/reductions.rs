//! Sums, extremes and their positions, of whole arrays and of rows.

use gpu_algorithms::{Algorithms, Operator};
use gpu_tests::{Case, Skip, Target, cases};
use half::{bf16, f16};

use super::samples::{self, Sample, position_of_extreme, same};
use super::{Setting, for_types, in_each_form};

pub const CASES: &[Case] = cases![
    sums_are_rusts,
    extremes_ignore_nan_and_come_first,
    each_row_is_reduced_alone,
    a_float_sum_is_accurate_and_the_same_each_time_at_any_address,
];

fn sums_are_rusts(target: &Target) -> Result<(), Skip> {
    fn check<T: Sample>(setting: &Setting) {
        for (turn, len) in setting.lengths().into_iter().enumerate() {
            let x = samples::summable::<T>(len, turn);
            let sum = setting.stream.sum(&setting.place(&x, turn).view()).unwrap();
            assert_eq!(sum, samples::sum(&x), "{:?}, {len}", setting.form);
        }
    }
    in_each_form(
        target,
        |it| for_types!(check(it): u32, f32; i32, u64, i64, f64, f16, bf16, i8, u16),
    )
}

fn extremes_ignore_nan_and_come_first(target: &Target) -> Result<(), Skip> {
    fn check<T: Sample>(setting: &Setting) {
        let stream = &setting.stream;
        for (turn, len) in setting.lengths().into_iter().enumerate() {
            let x = samples::any::<T>(len, turn);
            let placed = setting.place(&x, turn);
            let view = placed.view();
            let found = [
                (stream.min(&view), stream.argmin(&view)),
                (stream.max(&view), stream.argmax(&view)),
            ];
            for (is_max, (extreme, position)) in [false, true].into_iter().zip(found) {
                let case = (setting.form, std::any::type_name::<T>(), len, is_max);
                let expected = position_of_extreme(&x, is_max);
                assert_eq!(position.unwrap(), expected, "{case:?}");
                match (extreme.unwrap(), expected) {
                    (Some(extreme), Some(at)) => {
                        assert!(same(extreme, x[at]), "{case:?}: {extreme:?}")
                    }
                    (extreme, _) => assert!(extreme.is_none() && len == 0),
                }
            }
        }
    }
    in_each_form(target, |it| for_types!(check(it): f32, u32; i64, f64, bf16))
}

fn each_row_is_reduced_alone(target: &Target) -> Result<(), Skip> {
    in_each_form(target, |setting| {
        let stream = &setting.stream;
        // SAFETY: the expression only computes with its arguments.
        let product = unsafe { Operator::new("a * b // wraps", 1u32) };
        let shapes = [
            (0, 5),
            (3, 0),
            (1000, 1),
            (700, 3),
            (70, 17),
            (9, 100),
            (5, 1027),
            (3, 40_001),
            (70_001, 33),
            (300, 9000),
        ];
        for (turn, (rows, row_len)) in
            shapes.into_iter().enumerate().filter(|(_, (a, b))| a * b <= setting.max_len)
        {
            let x = samples::small::<f32>(rows * row_len, turn);
            let each_row = || (0..rows).map(|row| &x[row * row_len..][..row_len]);
            let placed = setting.place(&x, turn);
            let mut out = setting.output(rows, turn / 2);
            stream.sum_rows(&mut out.view_mut(), &placed.view(), row_len).unwrap();
            out.assert_is(&each_row().map(samples::sum).collect::<Vec<_>>(), (rows, row_len));

            stream.min_rows(&mut out.view_mut(), &placed.view(), row_len).unwrap();
            let least = each_row().map(|row| row.iter().copied().fold(f32::NAN, f32::min));
            assert!(least.zip(out.read()).all(|(a, b)| same(a, b)), "{rows} rows of {row_len}");

            let mut positions = setting.output(rows, turn);
            stream.argmax_rows(&mut positions.view_mut(), &placed.view(), row_len).unwrap();
            let expected = each_row()
                .map(|row| position_of_extreme(row, true).map_or(u64::MAX, |it| it as u64));
            positions.assert_is(&expected.collect::<Vec<_>>(), (rows, row_len));

            let odd: Vec<u32> = samples::any::<u32>(x.len(), 0).iter().map(|it| it | 1).collect();
            let mut products = setting.output(rows, turn);
            stream
                .reduce_rows(
                    &mut products.view_mut(),
                    &setting.place(&odd, turn).view(),
                    row_len,
                    &product,
                )
                .unwrap();
            let expected = (0..rows).map(|row| {
                odd[row * row_len..][..row_len].iter().fold(1u32, |a, &b| a.wrapping_mul(b))
            });
            products.assert_is(&expected.collect::<Vec<_>>(), (rows, row_len));
        }
    })
}

fn a_float_sum_is_accurate_and_the_same_each_time_at_any_address(
    target: &Target,
) -> Result<(), Skip> {
    in_each_form(target, |setting| {
        let mut random = fastrand::Rng::with_seed(1);
        let x: Vec<f32> = (0..setting.max_len).map(|_| random.f32()).collect();
        let exact: f64 = x.iter().copied().map(f64::from).sum();
        let sums =
            [0, 1, 2, 3].map(|turn| setting.stream.sum(&setting.place(&x, turn).view()).unwrap());
        assert_eq!(sums, [sums[0]; 4]);
        assert!((f64::from(sums[0]) / exact - 1.0).abs() < 1e-6, "{} is not {exact}", sums[0]);

        let sum = |x: &[f32]| setting.stream.sum(&setting.place(x, 0).view()).unwrap();
        assert!(
            sum(&[1.0, f32::NAN]).is_nan() && sum(&[f32::INFINITY, f32::NEG_INFINITY]).is_nan()
        );
        assert_eq!(sum(&[f32::MAX, f32::MAX]), f32::INFINITY);
    })
}
