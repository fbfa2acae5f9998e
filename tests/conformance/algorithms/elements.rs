//! Histograms, conversions and random numbers.

use std::ops::RangeInclusive;

use gpu_algorithms::{Algorithms, Float, Integer};
use gpu_tests::{Case, Skip, Target, cases};
use half::{bf16, f16};

use super::samples::{self, Sample, same};
use super::{Setting, for_types, in_each_form, in_own_form};

pub const CASES: &[Case] = cases![
    integers_fall_in_exact_bins,
    floats_outside_the_range_are_not_counted,
    conversions_are_rusts_casts,
    uniform_numbers_have_the_bits_of_philox,
    normal_numbers_have_their_distribution,
];

fn integers_fall_in_exact_bins(target: &Target) -> Result<(), Skip> {
    fn check<T: Sample + Integer + Into<i128> + TryFrom<i128>>(setting: &Setting) {
        let [lowest, highest, one] = [0, 1, 3].map(|at| T::EXTREMES[at]);
        let ranges = [
            lowest..=highest,
            one..=highest,
            lowest..=T::from_f64(99.0),
            one..=T::from_f64(7.0),
            one..=one,
        ];
        for (turn, bins) in [256, 3, 7, 8001, 1, 10, 8000, 2, 20, 5].into_iter().enumerate() {
            let range = ranges[turn % 5].clone();
            let start: i128 = (*range.start()).into();
            let count = (*range.end()).into() - start + 1;
            let mut x =
                samples::any::<T>(if turn < 2 { setting.max_len } else { 1000 }, turn / 3 * 3);
            // These lie on each side of the bins' edges.
            let edges = (0..bins.min(300))
                .flat_map(|bin| [-1, 0, 1].map(|it| start + count * (bins - bin) / bins + it));
            x.extend(edges.filter_map(|it| T::try_from(it).ok()));
            let mut expected = vec![0u64; bins as usize];
            for &number in x.iter().filter(|it| range.contains(it)) {
                expected[((number.into() - start) * bins / count) as usize] += 1;
            }
            let mut counts = setting.output(bins as usize, turn);
            setting
                .stream
                .histogram(&mut counts.view_mut(), &setting.place(&x, turn).view(), range.clone())
                .unwrap();
            counts.assert_is(&expected, (range, bins));
        }
    }
    in_each_form(target, |it| for_types!(check(it): i64; u8, i32, u32, u64))
}

fn floats_outside_the_range_are_not_counted(target: &Target) -> Result<(), Skip> {
    fn check<T: Sample + Float>(setting: &Setting) {
        let numbers = [-2.5, -2.0, -1.5, -1.0, 0.5, 1.0, 1.75, 2.0, 2.5].map(T::from_f64);
        // Three of the extremes are zero or the least number above it.
        let x = setting.place(&[&numbers[..], T::EXTREMES].concat(), 1);
        let [low, high] = [-2.0, 2.0].map(T::from_f64);
        let mut counts = setting.output(4, 0);
        setting.stream.histogram(&mut counts.view_mut(), &x.view(), low..high).unwrap();
        counts.assert_is(&[2, 1, 4, 2], "half open");
        setting.stream.histogram(&mut counts.view_mut(), &x.view(), low..=high).unwrap();
        counts.assert_is(&[2, 1, 4, 3], "closed");
        setting.stream.histogram(&mut counts.view_mut(), &x.view(), low..T::zeroed()).unwrap();
        counts.assert_is(&[1, 1, 1, 0], "below both zeros");
        setting
            .stream
            .histogram(&mut counts.view_mut(), &x.view().slice(..0).unwrap(), low..high)
            .unwrap();
        counts.assert_is(&[0; 4], "empty");
    }
    in_own_form(target, |it| for_types!(check(it): f32; f64, f16))
}

fn conversions_are_rusts_casts(target: &Target) -> Result<(), Skip> {
    fn check<T: Sample, U: Sample>(setting: &Setting, cast: fn(T) -> U) {
        let edges =
            (0..66).flat_map(|power| [-1.0, -0.5, 0.0, 0.5, 1.0].map(|it| 2f64.powi(power) + it));
        let edges: Vec<T> = edges.flat_map(|it| [it, -it]).map(T::from_f64).collect();
        let x = [T::EXTREMES, &edges, &samples::any(2500, 0)].concat();
        for turn in [0, 1] {
            let mut out = setting.output::<U>(x.len(), turn);
            setting.stream.convert(&mut out.view_mut(), &setting.place(&x, turn).view()).unwrap();
            for (&number, found) in x.iter().zip(out.read()) {
                assert!(
                    same(found, cast(number)),
                    "{number:?} became {found:?}, not {:?}",
                    cast(number)
                );
            }
        }
    }
    in_each_form(target, |setting| {
        check::<f32, i32>(setting, |it| it as i32);
        check::<u32, u32>(setting, |it| it);
        check::<i64, bf16>(setting, |it| bf16::from_f32(it as f32));
        if setting.has_all_types {
            check::<f64, u64>(setting, |it| it as u64);
            check::<f64, i8>(setting, |it| it as i8);
            check::<f64, f32>(setting, |it| it as f32);
            check::<f32, f16>(setting, f16::from_f32);
            check::<f16, i64>(setting, |it| it.to_f32() as i64);
            check::<bf16, f64>(setting, bf16::to_f64);
            check::<u64, f32>(setting, |it| it as f32);
            check::<i8, u64>(setting, |it| it as u64);
            check::<u64, i16>(setting, |it| it as i16);
        }
    })
}

/// Philox4x32-10, with the seed as its key and `draw` as its counter.
fn philox(seed: u64, draw: usize) -> [u32; 4] {
    let mut key = [seed as u32, (seed >> 32) as u32];
    (0..10).fold([draw as u32, 0, 0, 0], |[a, b, c, d], _| {
        let (first, second) = (0xD251_1F53 * u64::from(a), 0xCD9E_8D57 * u64::from(c));
        let next = [
            (second >> 32) as u32 ^ b ^ key[0],
            second as u32,
            (first >> 32) as u32 ^ d ^ key[1],
            first as u32,
        ];
        key = [key[0].wrapping_add(0x9E37_79B9), key[1].wrapping_add(0xBB67_AE85)];
        next
    })
}

fn uniform_numbers_have_the_bits_of_philox(target: &Target) -> Result<(), Skip> {
    const SEED: u64 = 0x0123_4567_89ab_cdef;
    fn check<T: Sample>(
        setting: &Setting,
        range: RangeInclusive<T>,
        expected: impl Fn(usize) -> T,
    ) {
        let longest = if setting.is_simulated() { 1027 } else { 70_003 };
        for (turn, len) in [longest, 0, 1, 6].into_iter().enumerate() {
            let mut out = setting.output(len, turn);
            setting.stream.fill_uniform(&mut out.view_mut(), range.clone(), SEED).unwrap();
            out.assert_is(&(0..len).map(&expected).collect::<Vec<_>>(), &range);
        }
    }
    // This is the known answer that the generator's authors publish.
    assert_eq!(philox(0, 0), [0x6627_e8d5, 0xe169_c58d, 0xbc57_ac4c, 0x9b00_dbd8]);
    let word = |at: usize| philox(SEED, at / 4)[at % 4];
    let long = |at: usize| u64::from(word(2 * at)) << 32 | u64::from(word(2 * at + 1));
    let unit = |at: usize| (word(at) >> 8) as f32 / 2f32.powi(24);
    in_own_form(target, |setting| {
        check(setting, -1.5..=3.7f32, |at| unit(at).mul_add(3.7 + 1.5, -1.5));
        check(setting, -3..=3i32, |at| ((u128::from(long(at)) * 7) >> 64) as i32 - 3);
        check(setting, 0..=u32::MAX, |at| word(2 * at));
        check(setting, 0..=u64::MAX, |at| long(2 * at));
        check(setting, 1..=3u64 << 62, |at| {
            let fraction = num_bigint::BigUint::from(
                u128::from(long(2 * at)) << 64 | u128::from(long(2 * at + 1)),
            );
            u64::try_from((fraction * (3u64 << 62)) >> 128).unwrap() + 1
        });
        check(setting, 0.0..=1.0f64, |at| (long(at) >> 11) as f64 / 2f64.powi(53));

        // Rounding would often reach the end of this range.
        let mut halves = setting.output(5000, 0);
        setting.stream.fill_uniform(&mut halves.view_mut(), bf16::ZERO..bf16::ONE, SEED).unwrap();
        let below_one = bf16::from_bits(bf16::ONE.to_bits() - 1);
        halves.assert_is(
            &(0..5000).map(|at| bf16::from_f32(unit(at)).min(below_one)).collect::<Vec<_>>(),
            "bf16",
        );
    })
}

fn normal_numbers_have_their_distribution(target: &Target) -> Result<(), Skip> {
    fn check<T: Sample + Float>(setting: &Setting) {
        let len = if setting.is_simulated() { 5001 } else { 100_001 };
        let draw = |seed: u64| {
            let mut out = setting.output::<T>(len, seed as usize);
            setting.stream.fill_normal(&mut out.view_mut(), 1.0, 3.0, seed).unwrap();
            out.read().iter().map(|it| (it.to_f64() - 1.0) / 3.0).collect::<Vec<_>>()
        };
        let mut x = draw(1);
        assert!(x == draw(1));
        let limit = 4.0 / (len as f64).sqrt();
        for other in [&x[1..], &draw(2)] {
            let correlation = x.iter().zip(other).map(|(a, b)| a * b).sum::<f64>() / len as f64;
            assert!(correlation.abs() < limit, "{correlation}");
        }
        // This is the Kolmogorov-Smirnov statistic, and its critical value at one in a thousand.
        x.sort_by(f64::total_cmp);
        let share_below = |it: f64| (1.0 + libm::erf(it / 2f64.sqrt())) / 2.0;
        let gaps =
            x.iter().enumerate().map(|(at, &it)| (share_below(it) - at as f64 / len as f64).abs());
        assert!(gaps.fold(0.0, f64::max) < 1.95 / (len as f64).sqrt());
    }
    in_own_form(target, |it| for_types!(check(it): f32, f64; f16))
}
