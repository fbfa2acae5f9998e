//! The operators of reductions and scans, and the predicates of selections.

use std::marker::PhantomData;
use std::sync::Arc;

use crate::Number;
use crate::number::{NumberType, Stored};
use crate::program::Program;

/// How a reduction or a scan combines two numbers.
///
/// ```
/// use gpu_algorithms::{Algorithms, Operator};
///
/// let stream = gpu_runtime::Device::open_default()?.stream();
/// let x = stream.upload(&[1u32, 4, 2])?;
/// // SAFETY: the expression only computes with its arguments.
/// let union = unsafe { Operator::new("a | b", 0) };
/// assert_eq!(stream.reduce(&x, &union)?, 7);
/// assert_eq!(stream.reduce(&x, &Operator::max())?, 4);
/// # Ok::<(), gpu_runtime::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Operator<T> {
    pub(crate) operation: Operation,
    numbers: PhantomData<T>,
}

impl<T: Number> Operator<T> {
    /// Returns addition. Integers wrap.
    pub fn sum() -> Self {
        Self::of(Kind::Sum)
    }

    /// Returns the lesser of two numbers. It ignores NaN, as [`f32::min`] does, and takes -0 to be less than 0.
    ///
    /// The minimum of no numbers is the highest integer, or NaN.
    pub fn min() -> Self {
        Self::of(Kind::Extreme { is_max: false })
    }

    /// Returns the greater of two numbers. It ignores NaN, as [`f32::max`] does, and takes -0 to be less than 0.
    ///
    /// The maximum of no numbers is the lowest integer, or NaN.
    pub fn max() -> Self {
        Self::of(Kind::Extreme { is_max: true })
    }

    /// Makes an operator from an expression in portable C, such as `"a * b"`, whose arguments are `a` and `b`.
    ///
    /// The operator must be associative, and combining a number with `identity` must not change it. A scan or a
    /// reduction by key takes `a` from the earlier elements. Any other reduction needs the operator to be commutative.
    /// If these do not hold, the results are unspecified. For `f16` and `bf16`, the arguments are `float`s.
    ///
    /// The expression is compiled at its first use, which returns any [`Compile`](gpu_runtime::ErrorKind::Compile)
    /// error.
    ///
    /// # Safety
    /// For any arguments, the expression terminates, has no undefined behaviour and no side effect, and does not wait
    /// for other items. On the host backend it runs as native code in this process.
    pub unsafe fn new(expression: &str, identity: T) -> Self {
        Self::of(Kind::Custom { expression: expression.into(), identity: identity.bits() })
    }

    fn of(kind: Kind) -> Self {
        Self { operation: Operation { number: T::TYPE, kind }, numbers: PhantomData }
    }
}

/// The test with which [`select_if`](crate::Algorithms::select_if) chooses elements.
#[derive(Clone, Debug)]
pub struct Predicate<T> {
    pub(crate) expression: Arc<str>,
    pub(crate) argument: T,
}

impl<T: Number> Predicate<T> {
    /// Makes a predicate from an expression in portable C, such as `"x > argument"`.
    ///
    /// `x` is the element, and `argument` is zero or the value from [`with_argument`](Self::with_argument). For `f16`
    /// and `bf16`, both are `float`s. The expression is compiled at its first use, which returns any
    /// [`Compile`](gpu_runtime::ErrorKind::Compile) error.
    ///
    /// # Safety
    /// As for [`Operator::new`].
    pub unsafe fn new(expression: &str) -> Self {
        Self { expression: expression.into(), argument: T::zeroed() }
    }

    /// Returns the predicate with this value for `argument`. Unlike a new expression, it needs no new compilation.
    #[must_use]
    pub fn with_argument(&self, argument: T) -> Self {
        Self { expression: self.expression.clone(), argument }
    }
}

/// An operator with its type erased, as `operator.h` implements it.
#[derive(Clone, Debug)]
pub(crate) struct Operation {
    pub(crate) number: NumberType,
    pub(crate) kind: Kind,
}

#[derive(Clone, Debug)]
pub(crate) enum Kind {
    Sum,
    Extreme {
        is_max: bool,
    },
    /// The position of the first extreme.
    Position {
        is_max: bool,
    },
    Custom {
        expression: Arc<str>,
        identity: u64,
    },
}

impl Operation {
    /// No `Value` of `operator.h` has more bytes than this.
    pub(crate) const MAX_VALUE_BYTES: usize = 16;

    pub(crate) fn define_in(&self, program: Program) -> Program {
        let number = self.number;
        let ranked = |program: Program, is_max| {
            let program =
                program.stored(number).flag("IS_MAX", is_max).bits("FLIP", number.flip(false));
            program.bits("INFINITY_BITS", number.infinity_bits())
        };
        match self.kind {
            Kind::Sum => {
                // Only unsigned integers wrap in C.
                let added =
                    if number.is_float() { number } else { NumberType::unsigned(number.bytes) };
                program.flag("SUM", true).computed(added).bits("IDENTITY", 0)
            }
            Kind::Extreme { is_max } => ranked(program.flag("EXTREME", true), is_max),
            Kind::Position { is_max } => ranked(program, is_max),
            Kind::Custom { ref expression, identity } => {
                program.expression(expression).computed(number).bits("IDENTITY", identity)
            }
        }
    }
}
