//! C's number types and conversions, and the edge values of each type.

/// A number type of the prelude.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Type {
    pub name: &'static str,
    pub bits: u32,
    pub class: Class,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Class {
    Signed,
    Unsigned,
    Real,
}

#[derive(Clone, Copy, Debug)]
pub enum Value {
    Integer(i128),
    Real(f64),
}

const fn new_type(name: &'static str, bits: u32, class: Class) -> Type {
    Type { name, bits, class }
}

pub const I32: Type = new_type("i32", 32, Class::Signed);
pub const FLOAT: Type = new_type("float", 32, Class::Real);
pub const DOUBLE: Type = new_type("double", 64, Class::Real);

/// The usual arithmetic conversions give the later of two types, and at least `i32`.
pub const TYPES: [Type; 10] = [
    new_type("i8", 8, Class::Signed),
    new_type("u8", 8, Class::Unsigned),
    new_type("i16", 16, Class::Signed),
    new_type("u16", 16, Class::Unsigned),
    I32,
    new_type("u32", 32, Class::Unsigned),
    new_type("i64", 64, Class::Signed),
    new_type("u64", 64, Class::Unsigned),
    FLOAT,
    DOUBLE,
];

/// Types that are the same size as one of `TYPES`, but that C or C++ keeps apart from it.
pub const OTHER_SPELLINGS: [Type; 3] = [
    new_type("char", 8, Class::Signed),
    new_type("long", 64, Class::Signed),
    new_type("unsigned long", 64, Class::Unsigned),
];

/// The number of edge values that each type has.
pub const EDGES: usize = 16;

impl Type {
    /// Returns the position in `TYPES` of the type with the same values.
    pub fn rank(self) -> usize {
        TYPES.iter().position(|it| (it.bits, it.class) == (self.bits, self.class)).unwrap()
    }

    /// Returns the type to which arguments of these types convert. Arguments of one type keep it.
    pub fn common(types: &[Self]) -> Self {
        let highest = types.iter().map(|it| it.rank()).max().unwrap();
        TYPES
            [if types.iter().all(|it| *it == types[0]) { highest } else { highest.max(I32.rank()) }]
    }

    pub fn convert(self, value: Value) -> Value {
        match (value, self.class, self.bits) {
            (Value::Integer(it), Class::Real, 32) => Value::Real((it as f32).into()),
            (Value::Integer(it), Class::Real, _) => Value::Real(it as f64),
            (Value::Real(it), Class::Real, 32) => Value::Real((it as f32).into()),
            (Value::Real(_), ..) => value,
            (Value::Integer(it), Class::Signed, bits) => {
                Value::Integer(it << (128 - bits) >> (128 - bits))
            }
            (Value::Integer(it), Class::Unsigned, bits) => Value::Integer(it & ((1 << bits) - 1)),
        }
    }

    pub fn edges(self) -> [Value; EDGES] {
        let top = 1 << (self.bits - 1);
        let integers = [
            0,
            1,
            2,
            3,
            7,
            20,
            100,
            -1,
            -2,
            -9,
            top,
            top - 1,
            top + 1,
            16_777_217,
            0x5555_5555_5555_5555,
            -0x1234_5678_9abc_def1,
        ];
        let (least, most) =
            if self.bits == 32 { (1e-42, f32::MAX.into()) } else { (1e-320, f64::MAX) };
        let reals = [
            0.0,
            -0.0,
            1.0,
            -1.0,
            0.5,
            2.5,
            -3.5,
            0.1,
            -0.7,
            10.3,
            123_456.789,
            least,
            most,
            f64::INFINITY,
            f64::NEG_INFINITY,
            f64::NAN,
        ];
        let values = if self.class == Class::Real {
            reals.map(Value::Real)
        } else {
            integers.map(Value::Integer)
        };
        values.map(|value| self.convert(value))
    }

    /// Returns the word that holds `value` in a buffer.
    pub fn encode(self, value: Value) -> u64 {
        match value {
            Value::Integer(it) => it as u64,
            Value::Real(it) if self.bits == 32 => (it as f32).to_bits().into(),
            Value::Real(it) => it.to_bits(),
        }
    }

    pub fn decode(self, word: u64) -> Value {
        match (self.class, self.bits) {
            (Class::Real, 32) => Value::Real(f32::from_bits(word as u32).into()),
            (Class::Real, _) => Value::Real(f64::from_bits(word)),
            _ => self.convert(Value::Integer(word.into())),
        }
    }

    /// Returns how many values of this type lie between two, counting one end.
    pub fn ulps_between(self, a: f64, b: f64) -> u128 {
        let position = |value: f64| {
            let magnitude = i128::from(self.encode(Value::Real(value.abs())));
            if value < 0.0 { -magnitude } else { magnitude }
        };
        position(a).abs_diff(position(b))
    }
}
