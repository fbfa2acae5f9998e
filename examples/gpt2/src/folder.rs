//! Reading the configuration, the weights and the tokenizer from a Hugging Face folder.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use gpu_algorithms::{Algorithms, Float};
use gpu_runtime::safetensors::{Dtype, Element, Model, Tensor};
use gpu_runtime::{Buffer, Stream};
use serde::Deserialize;
use tokenizers::Tokenizer;

/// The fields of `config.json` that matter here. transformers leaves out some that have GPT-2's own values.
#[derive(Deserialize)]
#[serde(default)]
pub struct Config {
    model_type: String,
    activation_function: String,
    scale_attn_weights: bool,
    scale_attn_by_inverse_layer_idx: bool,
    tie_word_embeddings: bool,
    n_inner: Option<usize>,
    n_layer: usize,
    pub n_embd: usize,
    pub n_head: usize,
    pub n_positions: usize,
    pub vocab_size: usize,
    pub layer_norm_epsilon: f32,
    pub eos_token_id: Option<u32>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            model_type: "gpt2".into(),
            activation_function: "gelu_new".into(),
            scale_attn_weights: true,
            scale_attn_by_inverse_layer_idx: false,
            tie_word_embeddings: true,
            n_inner: None,
            n_layer: 12,
            n_embd: 768,
            n_head: 12,
            n_positions: 1024,
            vocab_size: 50_257,
            layer_norm_epsilon: 1e-5,
            eos_token_id: Some(50_256),
        }
    }
}

impl Config {
    pub fn read(folder: &Path) -> Result<Self> {
        read_json(&folder.join("config.json"), |text| {
            let it: Self = serde_json::from_str(text)?;
            ensure!(it.model_type == "gpt2", "the model's type is `{}`, not `gpt2`", it.model_type);
            ensure!(
                ["gelu_new", "gelu_pytorch_tanh"].contains(&it.activation_function.as_str()),
                "the activation `{}` is not implemented",
                it.activation_function
            );
            ensure!(
                it.scale_attn_weights && !it.scale_attn_by_inverse_layer_idx,
                "only GPT-2's own scaling of attention is implemented"
            );
            ensure!(
                it.n_embd > 0 && it.n_embd.is_multiple_of(it.n_head),
                "{} features cannot be shared among {} heads",
                it.n_embd,
                it.n_head
            );
            Ok(it)
        })
    }
}

pub fn read_tokenizer(folder: &Path) -> Result<Tokenizer> {
    read_json(&folder.join("tokenizer.json"), |text| {
        tokenizers::from_str(text).map_err(|error| anyhow!(error))
    })
}

fn read_json<T>(path: &Path, parse: impl FnOnce(&str) -> Result<T>) -> Result<T> {
    let text = std::fs::read_to_string(path).map_err(Into::into);
    text.and_then(|text| parse(text.trim_start_matches('\u{feff}')))
        .with_context(|| format!("cannot read {}", path.display()))
}

/// The weights, as `f32`. Each has been checked against the shape that the configuration gives it.
pub struct Weights {
    pub of_token: Buffer<f32>,
    pub of_position: Buffer<f32>,
    pub layers: Vec<Layer>,
    pub final_norm: Affine,
    /// It is `None` if the model scores its output with `of_token`.
    pub scoring: Option<Buffer<f32>>,
}

pub struct Layer {
    pub attention_norm: Affine,
    pub attention_in: Affine,
    pub attention_out: Affine,
    pub mlp_norm: Affine,
    pub mlp_in: Affine,
    pub mlp_out: Affine,
}

/// A matrix with a row for each input, or a normalisation's gains, and the bias of each output.
pub struct Affine {
    pub weight: Buffer<f32>,
    pub bias: Buffer<f32>,
}

impl Weights {
    pub fn load(stream: &Stream, folder: &Path, config: &Config) -> Result<Self> {
        let mut tensors = Tensors { stream, by_name: Model::open(folder)?.load(stream)? };
        let width = config.n_embd;
        let of_token = tensors.take("wte.weight", &[config.vocab_size, width])?;
        let inner = config.n_inner.unwrap_or(4 * width);
        let layer = |index: usize| -> Result<Layer> {
            let mut take = |name: &str, shape: &[usize]| {
                tensors.take_affine(&format!("h.{index}.{name}"), shape)
            };
            Ok(Layer {
                attention_norm: take("ln_1", &[width])?,
                attention_in: take("attn.c_attn", &[width, 3 * width])?,
                attention_out: take("attn.c_proj", &[width, width])?,
                mlp_norm: take("ln_2", &[width])?,
                mlp_in: take("mlp.c_fc", &[width, inner])?,
                mlp_out: take("mlp.c_proj", &[inner, width])?,
            })
        };
        Ok(Self {
            of_token,
            layers: (0..config.n_layer).map(layer).collect::<Result<_>>()?,
            of_position: tensors.take("wpe.weight", &[config.n_positions, width])?,
            final_norm: tensors.take_affine("ln_f", &[width])?,
            scoring: (!config.tie_word_embeddings)
                .then(|| tensors.take("lm_head.weight", &[config.vocab_size, width]))
                .transpose()?,
        })
    }
}

struct Tensors<'a> {
    stream: &'a Stream,
    by_name: BTreeMap<String, Tensor>,
}

impl Tensors<'_> {
    fn take_affine(&mut self, name: &str, shape: &[usize]) -> Result<Affine> {
        let weight = self.take(&format!("{name}.weight"), shape)?;
        Ok(Affine { weight, bias: self.take(&format!("{name}.bias"), &shape[shape.len() - 1..])? })
    }

    fn take(&mut self, name: &str, shape: &[usize]) -> Result<Buffer<f32>> {
        // The names have this prefix if the model was saved with its scoring layer.
        let tensor = self
            .by_name
            .remove(name)
            .or_else(|| self.by_name.remove(&format!("transformer.{name}")));
        let tensor = tensor.with_context(|| format!("the model has no tensor `{name}`"))?;
        ensure!(
            tensor.shape() == shape,
            "`{name}` has the shape {:?}, and config.json gives it {shape:?}",
            tensor.shape()
        );
        match tensor.dtype() {
            Dtype::F32 => Ok(tensor.into_buffer()?),
            Dtype::F16 => self.widen::<half::f16>(&tensor),
            Dtype::Bf16 => self.widen::<half::bf16>(&tensor),
            other => bail!("`{name}` holds {other:?}, and must hold F32, F16 or BF16"),
        }
    }

    fn widen<T: Float + Element>(&self, tensor: &Tensor) -> Result<Buffer<f32>> {
        let narrow = tensor.as_view::<T>()?;
        let mut wide = self.stream.alloc(narrow.len())?;
        self.stream.convert(&mut wide, &narrow)?;
        Ok(wide)
    }
}
