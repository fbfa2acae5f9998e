//! Inputs that are hard for an algorithm, and Rust's own arithmetic on them.

use std::cmp::Ordering;

use gpu_algorithms::Number;
use half::{bf16, f16};

pub trait Sample: Number {
    const EXTREMES: &[Self];
    /// The sums of this many [`small`] numbers are exact.
    const EXACT_SUMS: usize;
    fn from_f64(number: f64) -> Self;
    fn to_f64(self) -> f64;
    fn plus(self, other: Self) -> Self;
    fn order(&self, other: &Self) -> Ordering;

    fn is_nan(&self) -> bool {
        self.to_f64().is_nan()
    }
}

macro_rules! integers {
    ($($type:ty),*) => {$(
        impl Sample for $type {
            const EXTREMES: &[Self] = &[Self::MIN, Self::MAX, 0, 1, !0, Self::MIN + 1, Self::MAX - 1];
            const EXACT_SUMS: usize = usize::MAX;
            fn from_f64(number: f64) -> Self { number as i64 as Self }
            fn to_f64(self) -> f64 { self as f64 }
            fn plus(self, other: Self) -> Self { self.wrapping_add(other) }
            fn order(&self, other: &Self) -> Ordering { self.cmp(other) }
        }
    )*};
}
integers!(u8, i8, u16, i16, u32, i32, u64, i64);

macro_rules! floats {
    ($($type:ty: $exact:expr, $from:expr),*) => {$(
        impl Sample for $type {
            const EXTREMES: &[Self] = &[
                Self::NAN, Self::from_bits(!0), Self::INFINITY, Self::NEG_INFINITY, Self::MAX, Self::MIN,
                Self::from_bits(0), Self::from_bits(!(!0 >> 1)), Self::from_bits(1), Self::from_bits(!0 >> 1),
            ];
            const EXACT_SUMS: usize = $exact;
            fn from_f64(number: f64) -> Self { $from(number) }
            fn to_f64(self) -> f64 { self.into() }
            fn plus(self, other: Self) -> Self { self + other }
            fn order(&self, other: &Self) -> Ordering { self.total_cmp(other) }
        }
    )*};
}
floats!(f32: 1 << 23, |it| it as f32, f64: usize::MAX, |it| it, f16: 1 << 10, |it| f16::from_f32(it as f32), bf16: 1 << 7, |it| bf16::from_f32(it as f32));

/// Returns, by turns: any bits, a few extremes, one value, a few small values, and ascending values.
pub fn any<T: Sample>(len: usize, turn: usize) -> Vec<T> {
    let mut random = fastrand::Rng::with_seed((len + turn) as u64);
    match turn % 5 {
        0 => any_bits(len, &mut random),
        1 => (0..len).map(|_| T::EXTREMES[random.usize(..T::EXTREMES.len())]).collect(),
        2 => vec![T::EXTREMES[turn / 5 % T::EXTREMES.len()]; len],
        3 => small(len, turn),
        _ => (0..len).map(|at| T::from_f64(at as f64 - 100.0)).collect(),
    }
}

pub fn any_bits<T: bytemuck::Pod>(len: usize, random: &mut fastrand::Rng) -> Vec<T> {
    let mut elements = vec![T::zeroed(); len];
    random.fill(bytemuck::cast_slice_mut(&mut elements));
    elements
}

/// Returns whole numbers from -1 to 2.
pub fn small<T: Sample>(len: usize, turn: usize) -> Vec<T> {
    let numbers = [-1.0, 0.0, 1.0, 2.0].map(T::from_f64);
    let choices: Vec<u8> = any_bits(len, &mut fastrand::Rng::with_seed(turn as u64));
    choices.iter().map(|&it| numbers[usize::from(it % 4)]).collect()
}

/// Returns numbers whose sums do not depend on their order. Those of integers wrap.
pub fn summable<T: Sample>(len: usize, turn: usize) -> Vec<T> {
    if T::from_f64(0.5).to_f64() == 0.0 { any(len, turn) } else { small(len, turn) }
}

/// Returns each element's sum with those before it, rounded once.
pub fn running_sums<T: Sample>(x: &[T]) -> Vec<T> {
    if x.len() <= T::EXACT_SUMS {
        let mut sum = T::zeroed();
        return x
            .iter()
            .map(|&it| {
                sum = sum.plus(it);
                sum
            })
            .collect();
    }
    let mut sum = 0.0;
    x.iter()
        .map(|&it| {
            sum += it.to_f64();
            T::from_f64(sum)
        })
        .collect()
}

pub fn sum<T: Sample>(x: &[T]) -> T {
    running_sums(x).pop().unwrap_or(T::zeroed())
}

/// Returns the first position of the least or the greatest element. A NaN is neither, unless all are.
pub fn position_of_extreme<T: Sample>(x: &[T], is_max: bool) -> Option<usize> {
    let numbers = x.iter().enumerate().filter(|(_, it)| !it.is_nan());
    let first = numbers.min_by(|(_, a), (_, b)| if is_max { b.order(a) } else { a.order(b) });
    first.map(|(at, _)| at).or((!x.is_empty()).then_some(0))
}

/// Returns whether the numbers have the same bits, or are both NaN.
pub fn same<T: Sample>(a: T, b: T) -> bool {
    a.order(&b).is_eq() || (a.is_nan() && b.is_nan())
}
