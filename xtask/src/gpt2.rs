//! Runs the GPT-2 example on distilgpt2, which it downloads from Hugging Face.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use xshell::{Shell, cmd};

pub const GPT2: [&str; 4] =
    ["--manifest-path", "examples/gpt2/Cargo.toml", "--target-dir", "target"];

const FILES: [&str; 3] = ["config.json", "tokenizer.json", "model.safetensors"];
const PROMPT: &str = "The café in São Paulo serves";
/// What transformers 5.27 gives for 8 tokens, with `do_sample=False`.
const EXPECTED: &str = "The café in São Paulo serves a variety of dishes, including a variety";

pub fn run(sh: &Shell) -> Result<()> {
    cmd!(sh, "cargo build --locked {GPT2...}").run()?;
    let model = download(sh)?;
    for (device, check) in [("host", "0"), ("opencl", "0"), ("host", "1")] {
        let gpt2 = cmd!(sh, "target/debug/gpt2 {model} {PROMPT} --tokens=8 --device={device}");
        let text = gpt2.env("GPU_RUNTIME_CHECK", check).read()?;
        ensure!(text == EXPECTED, "on {device}, gpt2 wrote {text:?}");
    }
    bad_input_is_named(sh, &model)
}

fn download(sh: &Shell) -> Result<PathBuf> {
    let target = crate::target_folder(sh);
    let (client, model) = (target.join("huggingface-hub"), target.join("distilgpt2"));
    if !FILES.iter().all(|file| model.join(file).exists()) {
        cmd!(sh, "python3 -m pip install --quiet --upgrade --target {client} huggingface_hub")
            .run()?;
        let script = "import sys, huggingface_hub as hub; \
            [hub.hf_hub_download('distilbert/distilgpt2', file, local_dir=sys.argv[1]) for file in sys.argv[2:]]";
        cmd!(sh, "python3 -c {script} {model} {FILES...}").env("PYTHONPATH", client).run()?;
    }
    Ok(model)
}

fn bad_input_is_named(sh: &Shell, model: &Path) -> Result<()> {
    let scratch = sh.create_temp_dir()?;
    let folder = scratch.path();
    cmd!(sh, "ln -s {model}/model.safetensors {folder}").quiet().run()?;
    let config = sh.read_file(model.join("config.json"))?;
    // Each case has been through an editor on Windows, which must change nothing.
    let with = |old: &str, new: &str| {
        format!("\u{feff}{}", config.replace(old, new).replace('\n', "\r\n"))
    };
    let cases: [(String, &[&str], &str); 7] = [
        (with("", ""), &["Hello"], "tokenizer.json"),
        (with("", ""), &["", "--ids"], "the prompt is empty"),
        (with("", ""), &["50257", "--ids"], "the model has only 50257"),
        (with("", ""), &["1", "--ids", "--tokens=1024"], "has 1024 positions"),
        (with("\"gpt2\"", "\"llama\""), &["1", "--ids"], "`llama`"),
        (with("768", "384"), &["1", "--ids"], "`wte.weight` has the shape [50257, 768]"),
        (with("\"n_layer\": 6", "\"n_layer\": 7"), &["1", "--ids"], "no tensor `h.6.ln_1.weight`"),
    ];
    for (config, arguments, expected) in cases {
        sh.write_file(folder.join("config.json"), config)?;
        let output = cmd!(sh, "target/debug/gpt2 {folder} {arguments...} --device=host")
            .ignore_status()
            .output()?;
        let message = String::from_utf8_lossy(&output.stderr);
        ensure!(
            output.status.code() == Some(1) && message.contains(expected),
            "expected {expected:?}, and got: {message}"
        );
    }
    Ok(())
}
