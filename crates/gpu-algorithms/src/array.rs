//! The arguments of an algorithm with their element types erased, and the checks on them.

use gpu_runtime::{
    AsView, AsViewMut, Enqueue, Error, ErrorKind, Pod, Result, Untyped, View, ViewMut,
};

pub(crate) struct Array<Bytes> {
    /// The parameter's name, for messages.
    pub(crate) name: &'static str,
    pub(crate) bytes: Bytes,
    pub(crate) len: usize,
    pub(crate) words: Words,
}

pub(crate) type Input<'a> = Array<View<'a, u8>>;
pub(crate) type Output<'a> = Array<ViewMut<'a, u8>>;

/// An element as the unsigned integers in which a kernel moves it.
#[derive(Clone, Copy)]
pub(crate) struct Words {
    pub(crate) bytes_each: usize,
    pub(crate) count: usize,
}

impl Words {
    fn of<T>() -> Self {
        let bytes_each = align_of::<T>().min(8);
        Self { bytes_each, count: size_of::<T>() / bytes_each }
    }
}

impl<'a> Input<'a> {
    pub(crate) fn new<T: Pod>(name: &'static str, from: &'a impl AsView<T>) -> Result<Self> {
        Self::from_view(name, from.as_view())
    }

    pub(crate) fn from_view<T: Pod>(name: &'static str, view: View<'a, T>) -> Result<Self> {
        Ok(Self { name, len: view.len(), bytes: view.cast()?, words: Words::of::<T>() })
    }

    pub(crate) fn arg(&self) -> Untyped<View<'a, u8>> {
        Untyped(self.bytes)
    }
}

impl<'a> Output<'a> {
    pub(crate) fn new<T: Pod>(name: &'static str, to: &'a mut impl AsViewMut<T>) -> Result<Self> {
        Self::from_view(name, to.as_view_mut())
    }

    pub(crate) fn from_view<T: Pod>(name: &'static str, view: ViewMut<'a, T>) -> Result<Self> {
        Ok(Self { name, len: view.len(), bytes: view.into_cast()?, words: Words::of::<T>() })
    }

    pub(crate) fn arg(&mut self) -> Untyped<ViewMut<'_, u8>> {
        Untyped(self.bytes.as_view_mut())
    }

    /// Zeroes this output, and calls `launch` with it and the number of groups.
    ///
    /// It first calls `launch` with no groups, which only checks the arguments. So nothing is zeroed if one is refused.
    pub(crate) fn zero_and_launch(
        &mut self,
        target: &impl Enqueue,
        groups: usize,
        mut launch: impl FnMut(Untyped<ViewMut<'_, u8>>, usize) -> Result<()>,
    ) -> Result<()> {
        launch(self.arg(), 0)?;
        target.fill(&mut self.bytes, 0)?;
        launch(self.arg(), groups)
    }

    pub(crate) fn as_input(&self) -> Input<'_> {
        Input { name: self.name, bytes: self.bytes.as_view(), len: self.len, words: self.words }
    }
}

impl<Bytes> Array<Bytes> {
    pub(crate) fn check_same_len<Other>(&self, other: &Array<Other>) -> Result<()> {
        if self.len == other.len {
            return Ok(());
        }
        let Self { name, len, .. } = self;
        Err(mismatch(format!(
            "`{name}` has {len} elements, and `{}` has {}",
            other.name, other.len
        )))
    }

    /// Checks an output that takes a count.
    pub(crate) fn check_single(&self) -> Result<()> {
        match self.len {
            1 => Ok(()),
            len => Err(mismatch(format!("`{}` has {len} elements, and must have 1", self.name))),
        }
    }
}

/// Fails if an output overlaps an input or another output.
pub(crate) fn check_apart(outputs: &[&Output<'_>], inputs: &[&Input<'_>]) -> Result<()> {
    for (index, output) in outputs.iter().enumerate() {
        let later = outputs[index + 1..].iter().map(|it| (it.name, it.bytes.as_view()));
        let mut others = later.chain(inputs.iter().map(|it| (it.name, it.bytes)));
        if let Some((other, _)) = others.find(|(_, it)| it.overlaps(&output.bytes.as_view())) {
            let message = format!("`{}` overlaps `{other}`", output.name);
            return Err(Error::new(ErrorKind::Overlap, message));
        }
    }
    Ok(())
}

/// Fails if the device found more results than the output `name` holds.
pub(crate) fn check_room(name: &str, room: usize, results: u64) -> Result<usize> {
    if results > room as u64 {
        return Err(mismatch(format!("there are {results} results, and `{name}` holds {room}")));
    }
    Ok(results as usize)
}

pub(crate) fn mismatch(message: String) -> Error {
    Error::new(ErrorKind::LengthMismatch, message)
}

pub(crate) fn invalid(message: String) -> Error {
    Error::new(ErrorKind::InvalidValue, message)
}
