//! Selection by flags and by predicate, and gathering.

use std::fmt::Debug;

use gpu_algorithms::{Algorithms, Integer, Predicate};
use gpu_runtime::{ErrorKind, Pod};
use gpu_tests::{Case, Skip, Target, cases};
use half::f16;

use super::samples::{self, Sample};
use super::{Setting, for_types, in_each_form, in_own_form, unwritten};
use crate::refused;

pub const CASES: &[Case] = cases![
    flags_select_as_a_filter_does,
    a_predicate_selects_as_a_filter_does,
    gather_copies_by_index_and_reports_a_bad_one,
];

fn flags_select_as_a_filter_does(target: &Target) -> Result<(), Skip> {
    fn check<T: Pod + Debug, F: Sample + Integer>(setting: &Setting) {
        for (turn, len) in setting.lengths().into_iter().enumerate() {
            let mut random = fastrand::Rng::with_seed(turn as u64);
            let x = samples::any_bits::<T>(len, &mut random);
            let share = [0.5, 1.0, 0.0, 0.01, 0.9][turn % 5];
            let flags: Vec<F> = (0..len)
                .map(|at| {
                    if random.f32() < share { F::EXTREMES[[1, 3, 4][at % 3]] } else { F::zeroed() }
                })
                .collect();
            let chosen: Vec<T> = x
                .iter()
                .zip(&flags)
                .filter(|(_, flag)| **flag != F::zeroed())
                .map(|(it, _)| *it)
                .collect();

            let (x, flags) = (setting.place(&x, turn), setting.place(&flags, turn / 2));
            let room = [len, chosen.len(), chosen.len() * 2 / 3][turn % 3];
            let mut out = setting.output(room, turn / 4);
            let count = setting.stream.select(&mut out.view_mut(), &x.view(), &flags.view());
            if room < chosen.len() {
                refused(
                    count,
                    ErrorKind::LengthMismatch,
                    &[&format!("{} results", chosen.len()), "`out` holds"],
                );
            } else {
                assert_eq!(count.unwrap(), chosen.len());
            }
            out.assert_is(&chosen[..room.min(chosen.len())], len);
        }
    }
    in_each_form(target, |setting| {
        check::<u32, u8>(setting);
        check::<[u16; 3], i32>(setting);
        if setting.has_all_types {
            check::<u64, u8>(setting);
            check::<u8, i64>(setting);
        }
    })
}

fn a_predicate_selects_as_a_filter_does(target: &Target) -> Result<(), Skip> {
    fn check<T: Sample>(setting: &Setting) {
        // SAFETY: the expression only compares its arguments.
        let above = unsafe { Predicate::new("x > argument") };
        for (turn, len) in setting.lengths().into_iter().enumerate() {
            let x = samples::any::<T>(len, turn);
            let limit = T::from_f64([1.0, -1.0][turn % 2]);
            let chosen: Vec<T> = x.iter().copied().filter(|&it| it > limit).collect();
            let mut out = setting.output(len, turn / 2);
            let count = setting.stream.select_if(
                &mut out.view_mut(),
                &setting.place(&x, turn).view(),
                &above.with_argument(limit),
            );
            assert_eq!(count.unwrap(), chosen.len());
            out.assert_is(&chosen, len);
        }
    }
    in_each_form(target, |it| for_types!(check(it): f32; i64, f16))
}

fn gather_copies_by_index_and_reports_a_bad_one(target: &Target) -> Result<(), Skip> {
    fn check<T: Pod + Debug, I: Sample + Integer>(setting: &Setting) {
        let stream = &setting.stream;
        let mut random = fastrand::Rng::with_seed(1);
        let x = samples::any_bits::<T>(300, &mut random);
        let placed = setting.place(&x, 1);
        let reachable = if size_of::<I>() == 1 { 128 } else { x.len() };
        for (turn, len) in [0, 1, 1025, 17_000].into_iter().enumerate() {
            let mut indices: Vec<I> =
                (0..len).map(|_| I::from_f64(random.usize(..reachable) as f64)).collect();
            let mut expected: Vec<T> = indices.iter().map(|it| x[it.to_f64() as usize]).collect();
            let mut out = setting.output(len, turn);
            stream
                .gather(&mut out.view_mut(), &placed.view(), &setting.place(&indices, turn).view())
                .unwrap();
            out.assert_is(&expected, len);
            if len < 2 {
                continue;
            }

            // As an `i8`, the second is negative, though its bits are below the length.
            let bad =
                [I::from_f64(-1.0), I::from_f64(if size_of::<I>() == 1 { 128.0 } else { 300.0 })];
            for (at, index) in [len - 1, 7].into_iter().zip(bad) {
                indices[at] = index;
                expected[at] = unwritten(1)[0];
            }
            let mut out = setting.output(len, turn);
            let gathered = stream.gather(
                &mut out.view_mut(),
                &placed.view(),
                &setting.place(&indices, turn).view(),
            );
            let named = format!("`indices[{}]` is {:?}", len - 1, bad[0]);
            refused(gathered, ErrorKind::OutOfBounds, &[&named, "300 elements", "2 indices"]);
            out.assert_is(&expected, len);
        }
        let from_nothing = stream.gather(
            &mut stream.alloc::<T>(1).unwrap(),
            &stream.alloc(0).unwrap(),
            &stream.zeros::<I>(1).unwrap(),
        );
        refused(from_nothing, ErrorKind::OutOfBounds, &["is 0", "0 elements"]);
    }
    in_own_form(target, |setting| {
        check::<[f32; 3], i32>(setting);
        let [mut out, x] = [(); 2].map(|()| setting.stream.alloc::<()>(1).unwrap());
        let indices = setting.stream.upload(&[5u8]).unwrap();
        refused(
            setting.stream.gather(&mut out, &x, &indices),
            ErrorKind::InvalidValue,
            &["no bytes"],
        );
        if setting.has_all_types {
            check::<u32, u64>(setting);
            check::<u8, i8>(setting);
        }
    })
}
