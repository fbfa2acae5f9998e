//! Loads and saves models in the [safetensors](https://github.com/huggingface/safetensors) format.
//!
//! ```
//! use gpu_runtime::Device;
//! use gpu_runtime::safetensors::{Model, Saver, TensorView};
//!
//! # let folder = tempfile::tempdir()?;
//! # let path = folder.path().join("model.safetensors");
//! let stream = Device::open_default()?.stream();
//! let weight = stream.upload(&[1.0f32, 2.0, 3.0, 4.0, 5.0, 6.0])?;
//! Saver::new().tensor("weight", TensorView::new(&weight, [2, 3])?).save(&stream, &path)?;
//!
//! let tensors = Model::open(&path)?.load(&stream)?;
//! assert_eq!(tensors["weight"].shape(), [2, 3]);
//! assert_eq!(stream.download(&tensors["weight"].as_view::<f32>()?)?, [1.0, 2.0, 3.0, 4.0, 5.0, 6.0]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! [`Model`] reads a file or a sharded folder, and [`Loader`] loads a part of one. Each [`Tensor`] has a buffer of its
//! own, which is aligned like any other, wherever the tensor lay in the file.

mod dtype;
mod header;
mod load;
mod model;
mod save;
mod shards;
mod tensor;

pub use self::dtype::{Dtype, Element};
pub use self::header::TensorInfo;
#[cfg(fuzzing)]
pub(crate) use self::header::parse as parse_header;
pub use self::load::Loader;
pub use self::model::Model;
pub use self::save::Saver;
pub use self::tensor::{Tensor, TensorView};
