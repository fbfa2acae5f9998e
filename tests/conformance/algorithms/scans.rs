//! Scans, run lengths and reduction by key.

use gpu_algorithms::{Algorithms, Operator};
use gpu_runtime::ErrorKind;
use gpu_tests::{Case, Skip, Target, cases};
use half::{bf16, f16};

use super::samples::{self, Sample, same};
use super::{Setting, for_types, in_each_form};
use crate::refused;

pub const CASES: &[Case] = cases![
    running_sums_are_rusts,
    an_operator_gets_its_arguments_in_order,
    a_float_scan_is_accurate_and_the_same_each_time,
    runs_are_rusts_chunks,
];

fn running_sums_are_rusts(target: &Target) -> Result<(), Skip> {
    fn check<T: Sample>(setting: &Setting) {
        for (turn, len) in setting.lengths().into_iter().enumerate() {
            let x = samples::summable::<T>(len, turn);
            let sums = [vec![T::zeroed()], samples::running_sums(&x)].concat();
            let x = setting.place(&x, turn);
            let mut out = setting.output(len, turn / 2);
            setting.stream.inclusive_sum(&mut out.view_mut(), &x.view()).unwrap();
            out.assert_is(&sums[1..], len);
            setting.stream.exclusive_sum(&mut out.view_mut(), &x.view()).unwrap();
            out.assert_is(&sums[..len], len);
        }
    }
    in_each_form(target, |it| for_types!(check(it): u32, i64; f32, f64, f16, bf16, u8))
}

fn an_operator_gets_its_arguments_in_order(target: &Target) -> Result<(), Skip> {
    // A number is the function `x * high + low` of its two halves, and the operator composes two such functions.
    const COMPOSE: &str =
        "((a >> 16) * (b >> 16) << 16) | (((a & 0xffff) * (b >> 16) + b) & 0xffff)";
    let compose = |a: u32, b: u32| {
        ((a >> 16) * (b >> 16)) << 16 | ((a & 0xffff) * (b >> 16)).wrapping_add(b) & 0xffff
    };
    in_each_form(target, |setting| {
        // SAFETY: the expression only computes with its arguments.
        let operator = unsafe { Operator::new(COMPOSE, 1u32 << 16) };
        let len = setting.max_len;
        let x: Vec<u32> = samples::any::<u32>(len, 0).iter().map(|it| it | 1 << 16).collect();
        let mut out = setting.output(len, 0);
        setting
            .stream
            .exclusive_scan(&mut out.view_mut(), &setting.place(&x, 0).view(), &operator)
            .unwrap();
        let expected = x
            .iter()
            .scan(1 << 16, |so_far, &it| Some(std::mem::replace(so_far, compose(*so_far, it))));
        out.assert_is(&expected.collect::<Vec<_>>(), len);

        if setting.has_all_types {
            let x = [vec![f32::NAN; 3], samples::any(len - 3, 0)].concat();
            let mut out = setting.output(len, 0);
            setting
                .stream
                .inclusive_scan(&mut out.view_mut(), &setting.place(&x, 0).view(), &Operator::max())
                .unwrap();
            let mut greatest = f32::NAN;
            for (number, found) in x.iter().zip(out.read()) {
                if !number.is_nan() {
                    greatest = greatest.max(*number);
                }
                assert!(same(found, greatest));
            }
        }
    })
}

fn a_float_scan_is_accurate_and_the_same_each_time(target: &Target) -> Result<(), Skip> {
    target.needs_speed()?;
    in_each_form(target, |setting| {
        let mut random = fastrand::Rng::with_seed(1);
        let x: Vec<f32> = (0..setting.max_len).map(|_| random.f32()).collect();
        let scan = |turn| {
            let mut out = setting.output(x.len(), turn);
            setting
                .stream
                .inclusive_sum(&mut out.view_mut(), &setting.place(&x, turn).view())
                .unwrap();
            out
        };
        let first = scan(0).read();
        let mut exact = 0.0;
        for (&number, &sum) in x.iter().zip(&first) {
            exact += f64::from(number);
            assert!((f64::from(sum) / exact - 1.0).abs() < 2e-5, "{sum} is not {exact}");
        }
        (1..8).for_each(|turn| scan(turn).assert_is(&first, turn));
    })
}

fn runs_are_rusts_chunks(target: &Target) -> Result<(), Skip> {
    fn check<K: Sample, V: Sample>(setting: &Setting) {
        let stream = &setting.stream;
        for (turn, len) in setting.lengths().into_iter().enumerate() {
            let repeats = [1, 3, 70, 5000][turn % 4];
            let keys: Vec<K> = samples::any(len, turn)
                .into_iter()
                .flat_map(|it| [it].repeat(repeats))
                .take(len)
                .collect();
            let values = samples::summable::<V>(len, turn);
            let runs: Vec<&[K]> = keys.chunk_by(|a, b| a.order(b).is_eq()).collect();
            let distinct: Vec<K> = runs.iter().map(|run| run[0]).collect();
            let lengths: Vec<u64> = runs.iter().map(|run| run.len() as u64).collect();
            let mut rest = &values[..];
            let sums: Vec<V> =
                runs.iter().map(|run| samples::sum(rest.split_off(..run.len()).unwrap())).collect();

            let (keys, values) = (setting.place(&keys, turn), setting.place(&values, turn / 2));
            let room = runs.len() + turn % 3;
            let (mut out_keys, mut out_values) =
                (setting.output(room, turn), setting.output(room, turn / 2));
            let sum = Operator::sum();
            let count = stream.reduce_by_key(
                &mut out_keys.view_mut(),
                &mut out_values.view_mut(),
                &keys.view(),
                &values.view(),
                &sum,
            );
            assert_eq!(count.unwrap(), runs.len());
            out_keys.assert_is(&distinct, len);
            out_values.assert_is(&sums, len);

            let room = if turn % 3 == 2 { runs.len() / 2 } else { runs.len() };
            let (mut out_keys, mut out_lengths) =
                (setting.output(room, turn), setting.output(room, turn));
            let count = stream.run_lengths(
                &mut out_keys.view_mut(),
                &mut out_lengths.view_mut(),
                &keys.view(),
            );
            if room < runs.len() {
                refused(
                    count,
                    ErrorKind::LengthMismatch,
                    &[&format!("{} results", runs.len()), &format!("holds {room}")],
                );
            } else {
                assert_eq!(count.unwrap(), runs.len());
            }
            out_keys.assert_is(&distinct[..room], len);
            out_lengths.assert_is(&lengths[..room], len);
        }
    }
    in_each_form(target, |setting| {
        check::<f32, f32>(setting);
        if setting.has_all_types {
            check::<i64, u32>(setting);
            check::<u8, f64>(setting);
        }
    })
}
