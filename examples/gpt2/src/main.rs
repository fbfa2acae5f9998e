//! Continues a text with a GPT-2 model from a Hugging Face folder, always taking the likeliest token.

mod folder;
mod generation;
mod model;

use std::io::Write;
use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Context, Result, anyhow, ensure};
use clap::Parser;
use gpu_algorithms::Algorithms;
use gpu_runtime::Device;
use tokenizers::{DecodeOptions, EncodeOptions};

use crate::folder::{Config, Weights};
use crate::generation::Generation;
use crate::model::Model;

#[derive(Parser)]
#[command(about)]
struct Options {
    /// A folder with config.json, tokenizer.json and the weights in safetensors
    folder: PathBuf,
    /// The text to continue
    prompt: String,
    /// The most tokens to add
    #[arg(long, default_value_t = 50, value_parser = clap::value_parser!(u32).range(1..))]
    tokens: u32,
    /// The device, such as `cuda`, `opencl` or `host`; by default, the best one
    #[arg(long)]
    device: Option<String>,
    /// Take and print token numbers, separated by spaces. It needs no tokenizer
    #[arg(long)]
    ids: bool,
}

fn main() -> Result<()> {
    let options = Options::parse();
    let config = Config::read(&options.folder)?;
    let tokenizer = (!options.ids).then(|| folder::read_tokenizer(&options.folder)).transpose()?;
    let prompt: Vec<u32> = match &tokenizer {
        Some(tokenizer) => {
            let encoded =
                tokenizer.encode(options.prompt.as_str(), &EncodeOptions::default()).wait();
            encoded
                .map_err(|error| anyhow!(error))?
                .iter()
                .flat_map(|it| it.ids())
                .copied()
                .collect()
        }
        None => {
            let parse = |word: &str| {
                word.parse().with_context(|| format!("`{word}` is not a token number"))
            };
            options.prompt.split_whitespace().map(parse).collect::<Result<_>>()?
        }
    };
    ensure!(
        prompt.len() + options.tokens as usize <= config.n_positions,
        "the prompt has {} tokens and {} are to follow, but the model has {} positions",
        prompt.len(),
        options.tokens,
        config.n_positions
    );

    let device = options.device.as_deref().map_or_else(Device::open_default, Device::open)?;
    let stream = device.stream();
    let weights = Weights::load(&stream, &options.folder, &config)?;
    let model = Model::new(&stream, config, weights)?;
    let mut generation = Generation::start(&stream, &model, &prompt)?;
    let mut token = generation.token()?;

    let mut out = std::io::stdout().lock();
    let mut decoder = tokenizer.map(|it| it.decode_stream(prompt, DecodeOptions::default()));
    write!(out, "{}", options.prompt)?;
    let started = Instant::now();
    let mut replays = 0;
    loop {
        // A token may end within a character, which is then printed with a later one.
        let text = match &mut decoder {
            Some(decoder) => {
                decoder.step(&[token]).map_err(|error| anyhow!(error))?.unwrap_or_default()
            }
            None => format!(" {token}"),
        };
        write!(out, "{text}").and_then(|()| out.flush())?;
        if replays + 1 == options.tokens || Some(token) == model.config.eos_token_id {
            break;
        }
        generation.advance()?;
        token = generation.token()?;
        replays += 1;
    }
    writeln!(out)?;
    let rate = f64::from(replays) / started.elapsed().as_secs_f64();
    eprintln!(
        "{rate:.1} tokens a second on {}, with {}",
        device.info(),
        stream.gemm_library::<f32>()
    );
    Ok(())
}
