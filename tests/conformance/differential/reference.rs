//! What each built-in function should return. docs/kernels.md states the same bounds.

use super::numbers::{Class, DOUBLE, FLOAT, I32, Type, Value};

pub struct Function {
    /// The expression, in terms of `a`, `b` and `c`.
    pub call: String,
    pub arity: usize,
    pub meaning: Meaning,
    /// The most that a result may differ from the reference, in units in the last place.
    pub ulps: u128,
}

#[derive(Clone, Copy)]
pub enum Meaning {
    /// A function of one or two reals.
    Real(fn(f64, f64) -> f64),
    Test(fn(f64) -> bool),
    Fma,
    NextAfter,
    Abs,
    Min,
    Max,
    Clamp,
    /// A function of integers, which also takes their width.
    Bits(fn(i128, i128, u32) -> i128),
}

pub fn functions() -> Vec<Function> {
    let named = |name: &str, arity: usize, ulps, meaning| {
        let call = format!("{name}({})", ["a", "b", "c"][..arity].join(", "));
        Function { call, arity, meaning, ulps }
    };
    macro_rules! from_libm {
        ($($ulps:literal: $($name:ident)*),*) => {
            vec![$($(named(stringify!($name), 1, $ulps, Meaning::Real(|a, _| libm::$name(a)))),*),*]
        };
    }
    let mut all = from_libm!(
        0: sqrt fabs floor ceil trunc round rint,
        4: cbrt exp exp2 expm1 log log2 log10 log1p sin cos asin acos sinh cosh asinh,
        6: tan atan tanh atanh,
        16: erf erfc tgamma lgamma
    );
    let test = |name: &str, test| Function {
        call: format!("(i32)!!{name}(a)"),
        ..named(name, 1, 0, Meaning::Test(test))
    };
    all.extend([
        // libm's own gives numbers for some negative arguments.
        named("acosh", 1, 4, Meaning::Real(|a, _| if a < 1.0 { f64::NAN } else { libm::acosh(a) })),
        named("rsqrt", 1, 4, Meaning::Real(|a, _| a.sqrt().recip())),
        Function {
            call: "ldexp(a, -3)".to_owned(),
            ..named("", 1, 0, Meaning::Real(|a, _| a / 8.0))
        },
        test("isnan", f64::is_nan),
        test("isinf", f64::is_infinite),
        test("isfinite", f64::is_finite),
        named("abs", 1, 0, Meaning::Abs),
        named(
            "popcount",
            1,
            0,
            Meaning::Bits(|a, _, bits| (a << (128 - bits)).count_ones().into()),
        ),
        named(
            "clz",
            1,
            0,
            Meaning::Bits(|a, _, bits| (a << (128 - bits)).leading_zeros().min(bits).into()),
        ),
        named("mul_hi", 2, 0, Meaning::Bits(|a, b, bits| a.wrapping_mul(b) >> bits)),
        named("min", 2, 0, Meaning::Min),
        named("max", 2, 0, Meaning::Max),
        named("clamp", 3, 0, Meaning::Clamp),
        named("fma", 3, 0, Meaning::Fma),
        named("nextafter", 2, 0, Meaning::NextAfter),
        named("pow", 2, 16, Meaning::Real(libm::pow)),
        named("atan2", 2, 6, Meaning::Real(libm::atan2)),
        named("hypot", 2, 4, Meaning::Real(libm::hypot)),
        named("fmod", 2, 0, Meaning::Real(libm::fmod)),
        named("remainder", 2, 0, Meaning::Real(libm::remainder)),
        named("fmin", 2, 0, Meaning::Real(f64::min)),
        named("fmax", 2, 0, Meaning::Real(f64::max)),
        named("fdim", 2, 0, Meaning::Real(libm::fdim)),
        named("copysign", 2, 0, Meaning::Real(f64::copysign)),
        Function {
            call: "fabs(a) / fabs(b)".to_owned(),
            ..named("", 2, 0, Meaning::Real(|a, b| a.abs() / b.abs()))
        },
    ]);
    all
}

impl Function {
    /// Returns the type of the result, or `None` if the test makes no call with such arguments.
    pub fn result_type(&self, arguments: &[Type]) -> Option<Type> {
        let common = Type::common(arguments);
        match self.meaning {
            // Each `fabs` converts its own argument, so this tests the division only if they are reals already.
            _ if self.call.contains('/') => {
                arguments.iter().all(|it| it.class == Class::Real).then_some(common)
            }
            Meaning::Real(_) | Meaning::Fma | Meaning::NextAfter => {
                Some(if common == FLOAT { FLOAT } else { DOUBLE })
            }
            Meaning::Test(_) => Some(I32),
            Meaning::Bits(_) => (common.class != Class::Real).then_some(common),
            Meaning::Abs | Meaning::Min | Meaning::Max | Meaning::Clamp => Some(common),
        }
    }

    pub fn expected(&self, result: Type, arguments: &[Value]) -> Value {
        use Value::{Integer, Real};
        let working = if matches!(self.meaning, Meaning::Test(_)) { DOUBLE } else { result };
        let [a, b, c] = [0, 1, 2].map(|at| working.convert(arguments[at.min(self.arity - 1)]));
        result.convert(match (self.meaning, a, b, c) {
            (Meaning::Real(function), Real(a), Real(b), _) => Real(function(a, b)),
            (Meaning::Test(test), Real(a), ..) => Integer(test(a).into()),
            (Meaning::Fma, Real(a), Real(b), Real(c)) if result == FLOAT => {
                Real(libm::fmaf(a as f32, b as f32, c as f32).into())
            }
            (Meaning::Fma, Real(a), Real(b), Real(c)) => Real(libm::fma(a, b, c)),
            (Meaning::NextAfter, Real(a), Real(b), _) if result == FLOAT => {
                Real(libm::nextafterf(a as f32, b as f32).into())
            }
            (Meaning::NextAfter, Real(a), Real(b), _) => Real(libm::nextafter(a, b)),
            (Meaning::Abs, Real(a), ..) => Real(a.abs()),
            (Meaning::Abs, Integer(a), ..) => Integer(a.abs()),
            (Meaning::Min, Real(a), Real(b), _) => Real(a.min(b)),
            (Meaning::Min, Integer(a), Integer(b), _) => Integer(a.min(b)),
            (Meaning::Max, Real(a), Real(b), _) => Real(a.max(b)),
            (Meaning::Max, Integer(a), Integer(b), _) => Integer(a.max(b)),
            (Meaning::Clamp, Real(a), Real(b), Real(c)) => Real(a.max(b).min(c)),
            (Meaning::Clamp, Integer(a), Integer(b), Integer(c)) => Integer(a.max(b).min(c)),
            (Meaning::Bits(function), Integer(a), Integer(b), _) => {
                Integer(function(a, b, result.bits))
            }
            _ => unreachable!("the arguments were converted to one type"),
        })
    }

    pub fn accepts(&self, result: Type, got: Value, expected: Value) -> bool {
        match (got, expected) {
            (Value::Integer(got), Value::Integer(expected)) => got == expected,
            (Value::Real(got), Value::Real(expected)) if got.is_nan() || expected.is_nan() => {
                got.is_nan() && expected.is_nan()
            }
            (Value::Real(got), Value::Real(expected)) => {
                // C leaves open which of two zeros is the smaller.
                let may_pick_either_zero =
                    ["min", "max", "clamp"].iter().any(|it| self.call.contains(it));
                let has_the_sign =
                    may_pick_either_zero || got.is_sign_negative() == expected.is_sign_negative();
                has_the_sign && result.ulps_between(got, expected) <= self.ulps
            }
            _ => false,
        }
    }
}
