//! [`Operation`], the path that all work on arrays takes. `docs/python.md` gives its rules of ordering.

use gpu_runtime::{Buffer, ErrorKind, Stream, View, ViewMut};
use pyo3::prelude::*;
use smallvec::SmallVec;

use crate::allocation::Allocation;
use crate::array::{Array, Lifetime, Owner, Shape, Storage};
use crate::dtype::DType;
use crate::error::{Error, Result};
use crate::libraries::Library;
use crate::open_device::{LibraryStream, OpenDevice};
use crate::{stream, wait};

/// The stream that one call's work goes on, and the other libraries' streams that it is ordered with.
pub(crate) struct Operation<'py> {
    py: Python<'py>,
    device: &'static OpenDevice,
    stream: Stream,
    others: SmallVec<[Stream; 2]>,
}

/// The bytes of an operation's arrays, in order. No other thread can enqueue work on our buffers among them.
pub(crate) struct Views<'a>(SmallVec<[View<'a, u8>; 8]>);

impl<'py> Operation<'py> {
    /// Chooses the stream for work on `arrays`: the `requested` one, that of a `with` block, the current one of an array's
    /// library, or the default one.
    pub(crate) fn new(
        py: Python<'py>,
        device: &'static OpenDevice,
        requested: Option<&Stream>,
        arrays: &[&Array],
    ) -> Result<Self> {
        if let Some(other) = requested.map(Stream::device).filter(|&it| *it != device.device) {
            let selector = other.info().selector();
            let message =
                format!("the stream is on {selector}, and must be on {}", device.selector());
            return Err(Error::new(ErrorKind::WrongDevice, message));
        }
        device.release_finished(py);
        let theirs = streams_of_libraries(py, device, arrays)?;
        let usable = theirs.iter().filter(|it| it.outlasts_call).map(|it| &it.stream);
        let stream = requested.cloned().or_else(|| stream::entered(device)).unwrap_or_else(|| {
            let chosen = usable.into_iter().find(|&it| *it != device.default_stream);
            chosen.unwrap_or(&device.default_stream).clone()
        });
        let others = theirs.into_iter().map(|it| it.stream).filter(|it| *it != stream).collect();
        Ok(Self { py, device, stream, others })
    }

    pub(crate) fn stream(&self) -> &Stream {
        &self.stream
    }

    pub(crate) fn allocate(&self, dtype: DType, shape: Shape) -> Result<Array> {
        Array::allocate(self.py, self.device, &self.stream, dtype, shape)
    }

    /// Calls `work` without the GIL, to enqueue work on `arrays`. They have no gaps and are on the device, and each was
    /// given to [`new`](Self::new) or made by [`allocate`](Self::allocate).
    pub(crate) fn submit<T: Send>(
        &self,
        arrays: &[&Array],
        work: impl FnOnce(&Stream, &Views<'_>) -> gpu_runtime::Result<T> + Send,
    ) -> Result<T> {
        let Self { py, device, stream, others } = self;
        let outcome = py.detach(|| {
            others.iter().try_for_each(|other| stream.wait_for_stream(other))?;
            let outcome = with_views(stream, arrays, |views| work(stream, views));
            // Even work that fails may have been enqueued in part.
            let ordered = others.iter().try_for_each(|other| other.wait_for_stream(stream));
            outcome.and_then(|value| ordered.map(|()| value))
        });

        let must_wait = !device.shares_streams() && arrays.iter().any(|array| is_shared(array));
        let waited = if must_wait { self.wait() } else { Ok(()) };
        if !must_wait || waited.is_err() {
            let owners: Vec<Owner> = arrays.iter().filter_map(|array| owner(array)).collect();
            if !owners.is_empty() {
                device.hold(*py, stream, owners);
            }
        }
        waited.and(outcome.map_err(Error::from))
    }

    /// Waits for the stream. Call it before work that blocks until then, because Ctrl-C cannot interrupt that.
    pub(crate) fn wait(&self) -> Result<()> {
        wait::for_stream(self.py, &self.stream)
    }

    /// Waits for the stream, and for the work on other streams that writes `arrays`.
    pub(crate) fn wait_to_read(&self, arrays: &[&Array]) -> Result<()> {
        self.submit(arrays, |stream, views| {
            views.0.iter().try_for_each(|it| stream.record_read(it))
        })?;
        self.wait()
    }
}

impl<'a> Views<'a> {
    pub(crate) fn get(&self, index: usize) -> View<'a, u8> {
        self.0[index]
    }

    /// Fails if the array shares memory with another of the operation's.
    pub(crate) fn get_mut(&self, index: usize) -> gpu_runtime::Result<ViewMut<'a, u8>> {
        let view = self.0[index];
        if self.0.iter().enumerate().any(|(other, it)| other != index && it.overlaps(&view)) {
            let message = "an array that is written shares memory with another argument";
            return Err(gpu_runtime::Error::new(ErrorKind::Overlap, message));
        }
        // SAFETY: `with_views` holds the buffer's lock, this package makes no guards, and no other view overlaps.
        Ok(unsafe { view.assume_exclusive() })
    }
}

/// Returns the distinct streams on which other libraries may be using `arrays`.
fn streams_of_libraries(
    py: Python<'_>,
    device: &OpenDevice,
    arrays: &[&Array],
) -> Result<SmallVec<[LibraryStream; 2]>> {
    let mut libraries = SmallVec::<[&Library; 2]>::new();
    let mut add = |library: &'static Library| {
        if libraries.iter().all(|known| known.name != library.name) {
            libraries.push(library);
        }
    };
    let mut streams = SmallVec::<[LibraryStream; 2]>::new();
    let mut is_any_library_possible = false;
    for array in arrays {
        match array.storage {
            Storage::Foreign { lifetime: Lifetime::StreamOrdered(library), .. } => add(library),
            _ => is_any_library_possible |= is_shared(array),
        }
    }
    if is_any_library_possible && device.shares_streams() {
        streams.push(LibraryStream { stream: device.default_stream.clone(), outlasts_call: true });
        for library in Library::imported(py) {
            if library.may_use(py, device.place)? {
                add(library);
            }
        }
    }
    for library in libraries {
        let current = device.current_stream_of(py, library)?;
        if streams.iter().all(|known| known.stream != current.stream) {
            streams.push(current);
        }
    }
    Ok(streams)
}

/// Whether another library can reach the array's memory.
fn is_shared(array: &Array) -> bool {
    match &array.storage {
        Storage::Own { allocation, .. } => allocation.is_exported(),
        Storage::Foreign { .. } => true,
    }
}

fn owner(array: &Array) -> Option<Owner> {
    match &array.storage {
        Storage::Foreign { lifetime: Lifetime::Owned(owner), .. } => Some(owner.clone()),
        _ => None,
    }
}

fn with_views<T>(
    stream: &Stream,
    arrays: &[&Array],
    work: impl FnOnce(&Views<'_>) -> gpu_runtime::Result<T>,
) -> gpu_runtime::Result<T> {
    let mut allocations = SmallVec::<[&Allocation; 8]>::new();
    let mut wrapped = SmallVec::<[Buffer<u8>; 8]>::new();
    for array in arrays {
        match &array.storage {
            Storage::Own { allocation, .. } => allocations.push(allocation),
            Storage::Foreign { memory, .. } => {
                // SAFETY: the array is on this device. `submit` keeps it alive, and orders it with its library's work.
                wrapped.push(unsafe { stream.wrap(*memory, array.bytes) }?)
            }
        }
    }
    // Locking in the order of the addresses keeps two threads from deadlocking.
    allocations.sort_unstable_by_key(|&it| std::ptr::from_ref(it));
    allocations.dedup_by_key(|it| std::ptr::from_ref(*it));
    let mut locks = SmallVec::<[_; 8]>::new();
    for allocation in allocations {
        locks.push(allocation.lock()?);
    }

    let mut wrapped = wrapped.iter();
    let mut views = Views(SmallVec::new());
    for array in arrays {
        match &array.storage {
            Storage::Own { allocation, offset } => {
                views.0.push(allocation.as_view().slice(*offset..offset + array.bytes)?);
            }
            Storage::Foreign { .. } => views.0.extend(wrapped.next().map(Buffer::as_view)),
        }
    }
    work(&views)
}
