//! The part of `gpu_runtime.torch` that moves the bytes. It ignores the arrays' own types and shapes.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::path::PathBuf;

use gpu_runtime::safetensors::{Dtype, Model, Saver, TensorView};
use pyo3::prelude::*;

use crate::array::Array;
use crate::error::{Error, Result};
use crate::open_device::OpenDevice;
use crate::operation::{Operation, Views};
use crate::wait::Interrupts;

/// A tensor's name, its dtype as the file spells it, and its shape.
type Entry = (String, String, Vec<usize>);

/// A file or a sharded model whose headers have been read.
#[pyclass(frozen, module = "gpu_runtime._native")]
pub(crate) struct _SafetensorsFile(Model);

#[pymethods]
impl _SafetensorsFile {
    #[new]
    fn new(py: Python<'_>, path: PathBuf) -> Result<Self> {
        Ok(Self(py.detach(|| Model::open(path))?))
    }

    /// Lists the tensors in the order of the file.
    fn entries(&self) -> Vec<Entry> {
        let mut tensors: Vec<_> = self.0.tensors().iter().collect();
        tensors.sort_by_key(|(_, info)| (info.offset(), info.bytes()));
        tensors
            .into_iter()
            .map(|(name, it)| (name.clone(), it.dtype().to_string(), it.shape().to_vec()))
            .collect()
    }

    /// Fills a new array for each tensor, and waits until it is full. The arrays are all on one device.
    fn read_into(
        &self,
        py: Python<'_>,
        destinations: Vec<(String, Bound<'_, PyAny>)>,
    ) -> Result<()> {
        let names: Vec<_> = destinations.iter().map(|(name, _)| name.as_str()).collect();
        let arrays = describe(destinations.iter().map(|(name, array)| (name, array)))?;
        arrays.iter().try_for_each(|array| array.check_writable())?;
        let mut interrupts = Interrupts::new();
        let on_progress = |_, _| interrupts.check();

        let outcome = if let Some((device, arrays)) = on_device(py, &arrays)? {
            if arrays.len() < names.len() {
                return Err(Error::invalid("the tensors are not all on one device"));
            }
            let operation = Operation::new(py, device, None, &arrays)?;
            operation.wait()?;
            let loaded = operation.submit(&arrays, |stream, views| {
                // SAFETY: the arrays are new, so they are distinct and no other thread has them.
                let views = (0..).map(|index| unsafe { views.get(index).assume_exclusive() });
                self.0
                    .loader()
                    .try_on_progress(on_progress)
                    .load_into(stream, names.iter().copied().zip(views))
            });
            loaded.and_then(|()| operation.wait())
        } else {
            py.detach(|| {
                // SAFETY: `arrays` keeps them alive, and they are new, as above.
                let slices =
                    arrays.iter().filter_map(|it| it.host_bytes()).map(|it| unsafe { &mut *it });
                Ok(self
                    .0
                    .loader()
                    .try_on_progress(on_progress)
                    .load_into_host(names.iter().copied().zip(slices))?)
            })
        };
        interrupts.or(outcome)
    }
}

/// Saves tensors that are in host memory, or on one device.
#[pyfunction]
pub(crate) fn _save_safetensors(
    py: Python<'_>,
    path: PathBuf,
    tensors: Vec<(Entry, Bound<'_, PyAny>)>,
    metadata: BTreeMap<String, String>,
    sync: bool,
) -> Result<()> {
    let entries: Vec<_> = tensors.iter().map(|(entry, _)| entry).collect();
    let arrays = describe(tensors.iter().map(|((name, ..), array)| (name, array)))?;
    let mut interrupts = Interrupts::new();
    let save = |device: Option<(&gpu_runtime::Stream, &Views<'_>)>| {
        let mut saver =
            Saver::new().metadata(metadata).sync(sync).try_on_progress(|_, _| interrupts.check());
        let mut views =
            device.into_iter().flat_map(|(_, views)| (0..).map(|index| views.get(index)));
        for ((name, dtype, shape), array) in entries.iter().zip(&arrays) {
            let dtype: Dtype = dtype.parse()?;
            let tensor = match array.host_bytes() {
                Some(bytes) => {
                    // SAFETY: `arrays` keeps the memory alive during the save.
                    Some(TensorView::from_host_bytes(unsafe { &*bytes }, dtype, &shape[..])?)
                }
                None => views
                    .next()
                    .map(|view| TensorView::from_bytes(view, dtype, &shape[..]))
                    .transpose()?,
            };
            saver = saver.tensors(tensor.map(|tensor| (name, tensor)));
        }
        match device {
            Some((stream, _)) => saver.save(stream, path),
            None => saver.save_from_host(path),
        }
    };
    let outcome = if let Some((device, arrays)) = on_device(py, &arrays)? {
        let operation = Operation::new(py, device, None, &arrays)?;
        operation.wait_to_read(&arrays)?;
        operation.submit(&arrays, |stream, views| save(Some((stream, views))))
    } else {
        py.detach(|| Ok(save(None)?))
    };
    interrupts.or(outcome)
}

fn describe<'a, 'py: 'a>(
    tensors: impl Iterator<Item = (&'a String, &'a Bound<'py, PyAny>)>,
) -> Result<Vec<Cow<'a, Array>>> {
    tensors.map(|(name, array)| Array::argument(name, array)).collect()
}

/// Returns the arrays that are not in host memory, and the one device that holds them, or `None` if there are none.
fn on_device<'a>(
    py: Python<'_>,
    arrays: &'a [Cow<'_, Array>],
) -> Result<Option<(&'static OpenDevice, Vec<&'a Array>)>> {
    let arrays: Vec<&Array> =
        arrays.iter().map(AsRef::as_ref).filter(|it| it.host_bytes().is_none()).collect();
    let Some(first) = arrays.first() else { return Ok(None) };
    let device = first.device(py)?;
    arrays.iter().try_for_each(|array| array.check_on(device))?;
    Ok(Some((device, arrays)))
}
