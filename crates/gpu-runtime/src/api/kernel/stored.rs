//! The arguments of a recorded launch as the caller gave them, so that it can be checked again when one changes.

use gpu_core::{Error, ErrorKind, Result};

use super::args::{Given, Passed, sealed};
use crate::KernelArg;
use crate::memory::Retained;
use crate::state::{DeviceState, Region};

/// It owns its values, and keeps its buffers alive.
#[derive(Default)]
pub(crate) struct StoredArgs(Vec<StoredArg>);

/// A list of arguments that is ready to be checked.
pub(crate) struct GivenList<'a>(Vec<Given<'a>>);

struct StoredArg {
    /// The argument's type, and what it passes apart from the two fields below.
    given: Given<'static>,
    /// The bytes of a value, or of a mirror's outermost struct.
    bytes: Vec<u8>,
    /// It is `None` for an empty buffer too.
    memory: Option<Retained>,
    sort: Sort,
}

enum Sort {
    Value,
    Region {
        exclusive: bool,
    },
    Mirror,
    /// It borrows nothing, so `given` holds all of it.
    Plain,
}

impl StoredArgs {
    /// The caller must have checked that the process is running, and have replaced every raw address with a region.
    pub(crate) fn new(given: &[Given<'_>]) -> Self {
        Self(given.iter().map(StoredArg::new).collect())
    }

    /// `device` must be the one that the arguments were checked for.
    pub(crate) fn list<'a>(&'a self, device: &'a DeviceState) -> GivenList<'a> {
        GivenList(self.0.iter().map(|arg| arg.given(device)).collect())
    }
}

impl<'a> GivenList<'a> {
    pub(crate) fn replace(&mut self, index: usize, arg: &'a impl KernelArg) -> Result<()> {
        let count = self.0.len();
        let slot = self.0.get_mut(index).ok_or_else(|| {
            let message = format!("it has {count} arguments, and so none at index {index}");
            Error::new(ErrorKind::ArgumentMismatch, message)
        })?;
        *slot = arg.given();
        Ok(())
    }
}

impl sealed::Args for GivenList<'_> {
    fn with_list<R>(&self, take: impl FnOnce(&[Given<'_>]) -> R) -> R {
        take(&self.0)
    }
}

impl StoredArg {
    fn new(given: &Given<'_>) -> Self {
        let Given { passed, scalar, format, size, type_name, untyped } = *given;
        let (sort, bytes, region) = match passed {
            Passed::Value(bytes) => (Sort::Value, bytes, None),
            Passed::Region { region, exclusive } => {
                (Sort::Region { exclusive }, &[][..], Some(region))
            }
            Passed::Mirror(root, region) => (Sort::Mirror, root, Some(region)),
            Passed::Shared(_) | Passed::Address(..) | Passed::Null => (Sort::Plain, &[][..], None),
        };
        let passed =
            if let Passed::Shared(len) = passed { Passed::Shared(len) } else { Passed::Null };
        Self {
            given: Given { passed, scalar, format, size, type_name, untyped },
            bytes: bytes.to_vec(),
            memory: region.and_then(|region| region.extent()).map(Retained::new),
            sort,
        }
    }

    fn given<'a>(&'a self, device: &'a DeviceState) -> Given<'a> {
        let region = Region::from_extent(device, self.memory.as_ref().map(Retained::extent));
        let passed = match self.sort {
            Sort::Value => Passed::Value(&self.bytes),
            Sort::Region { exclusive } => Passed::Region { region, exclusive },
            Sort::Mirror => Passed::Mirror(&self.bytes, region),
            Sort::Plain => self.given.passed,
        };
        Given { passed, ..self.given }
    }
}
