//! Loads a safetensors model onto the device, and can save it again as one file.

use std::path::PathBuf;
use std::time::Instant;

use clap::Parser;
use gpu_runtime::safetensors::{Model, Saver};
use gpu_runtime::{Device, OrExit};
use indicatif::{HumanBytes, ProgressBar, ProgressFinish, ProgressStyle};

/// Loads a model's weights onto the device that GPU_RUNTIME_DEVICE names, or onto the best device
#[derive(Parser)]
#[command(name = "load_weights")]
struct Options {
    /// A .safetensors file, or a folder or an index of a sharded model
    model: PathBuf,
    /// Save the tensors from the device to this file
    #[arg(long, value_name = "FILE")]
    save: Option<PathBuf>,
}

fn main() {
    run(&Options::parse()).or_exit("load_weights");
}

fn run(options: &Options) -> gpu_runtime::Result<()> {
    let model = Model::open(&options.model)?;
    let stream = Device::open_default()?.stream();
    let start = Instant::now();
    let tensors = model.loader().on_progress(progress_bar()).load(&stream)?;
    stream.synchronize()?;

    let bytes = tensors.values().map(|tensor| tensor.as_bytes().len() as u64).sum();
    let summary = format!("{} tensors, {}", tensors.len(), HumanBytes(bytes));
    println!("loaded {summary}, onto {} in {:.1?}", stream.device().info(), start.elapsed());

    if let Some(path) = &options.save {
        let saver = Saver::new().tensors(&tensors).metadata(model.metadata());
        saver.on_progress(progress_bar()).save(&stream, path)?;
        println!("saved {summary}, to {}", path.display());
    }
    Ok(())
}

/// Returns a callback that draws a bar on a terminal. Dropping it clears the bar.
fn progress_bar() -> impl FnMut(u64, u64) {
    let style = ProgressStyle::with_template("{wide_bar} {bytes}/{total_bytes}, {eta} left");
    let bar = ProgressBar::no_length()
        .with_style(style.expect("the template is valid"))
        .with_finish(ProgressFinish::AndClear);
    move |done, total| {
        bar.set_length(total);
        bar.set_position(done);
    }
}
