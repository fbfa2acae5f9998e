//! The host memory that loading and saving add, at two sizes.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::FileExt;
use std::path::Path;

use anyhow::{Result, ensure};
use gpu_runtime::Stream;
use gpu_runtime::safetensors::Model;

use super::new_stream;
use super::weights::Weights;
use crate::report::print_table_header;
use crate::sampling::peak_memory_added;

pub fn run(weights: &Weights, output: &Path) -> Result<()> {
    let note = "The growth of the process's peak resident memory, which includes the staging slots. The page cache is not\n\
        part of it.";
    print_table_header("Host memory", note, "Work | Size | Memory added");
    let print = |work: &str, bytes: usize, added: usize| {
        println!("| {work} | {:.1} GiB | {} MiB |", bytes as f64 / f64::from(1 << 30), added >> 20);
    };
    for bytes in [weights.bytes.len(), 10 * weights.bytes.len()] {
        print(
            "Load a sparse file",
            bytes,
            load_sparse(&new_stream()?, &weights.path.with_file_name("sparse"), bytes)?,
        );
    }
    for count in [weights.tensors.len() / 10, weights.tensors.len()] {
        let stream = new_stream()?;
        let tensors = Model::open(&weights.path)?
            .loader()
            .only(weights.tensors[..count].iter().map(|it| &it.0))
            .load(&stream)?;
        let saver = gpu_runtime::safetensors::Saver::new().tensors(&tensors);
        let (added, ()) = peak_memory_added(|| Ok(saver.save(&stream, output)?))?;
        print("Save to tmpfs, after a load", weights.tensors[count - 1].1.end, added);
        std::fs::remove_file(output)?;
    }
    Ok(())
}

/// Loads one tensor that is all zeros but for its last byte, and returns the memory that this adds.
fn load_sparse(stream: &Stream, path: &Path, bytes: usize) -> Result<usize> {
    let header =
        format!(r#"{{"t":{{"dtype":"U8","shape":[{bytes}],"data_offsets":[0,{bytes}]}}}}"#);
    let mut file = File::create_new(path)?;
    file.write_all(&[&(header.len() as u64).to_le_bytes(), header.as_bytes()].concat())?;
    file.write_all_at(&[7], (8 + header.len() + bytes - 1) as u64)?;
    let (added, tensors) = peak_memory_added(|| Ok(Model::open(path)?.load(stream)?))?;
    ensure!(
        stream.download(&tensors["t"].as_bytes().slice(bytes - 2..)?)? == [0, 7],
        "the sparse tensor is wrong"
    );
    std::fs::remove_file(path)?;
    Ok(added)
}
