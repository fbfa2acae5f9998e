//! `gpu-runtime compile`: tries a file on every compiler that is installed.

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::{Args, ValueEnum};
use gpu_runtime::{ErrorKind, Language, Source};

#[derive(Args)]
pub struct Options {
    /// The source. Its folder is an include path
    file: PathBuf,
    /// The file's language [default: by its extension, which is .cu, .hip or .cl, and otherwise portable]
    #[arg(short = 'x', long)]
    language: Option<LanguageName>,
    /// Define a macro
    #[arg(short = 'D', long = "define", value_name = "NAME[=VALUE]")]
    defines: Vec<String>,
    /// Search a folder for headers
    #[arg(short = 'I', long = "include", value_name = "FOLDER")]
    include_paths: Vec<PathBuf>,
    /// Instantiate a kernel template, such as "sum<float>"
    #[arg(long = "instantiate", value_name = "NAME")]
    instances: Vec<String>,
}

#[derive(Clone, Copy, ValueEnum)]
enum LanguageName {
    Portable,
    Cuda,
    Hip,
    Opencl,
}

pub fn run(options: &Options, out: &mut impl Write) -> Result<()> {
    let mut accepted = 0;
    let mut rejected = 0;
    for compilation in options.source()?.try_compilers() {
        let backend = compilation.backend();
        let target = compilation.target();
        match compilation.signatures() {
            Ok(kernels) => {
                accepted += 1;
                let note = if kernels.is_empty() { ", with no kernels" } else { "" };
                writeln!(out, "{backend} ({target}): ok{note}")?;
                kernels.iter().try_for_each(|kernel| writeln!(out, "    {kernel}"))?;
            }
            Err(error) if error.kind() == ErrorKind::Unsupported => {
                writeln!(out, "{backend}: skipped: {}", error.message())?;
            }
            Err(error) => {
                rejected += 1;
                writeln!(out, "{backend} ({target}): failed")?;
                error.to_string().lines().try_for_each(|line| writeln!(out, "    {line}"))?;
            }
        }
    }
    let file = options.file.display();
    ensure!(rejected == 0, "{rejected} of {} compilers rejected {file}", accepted + rejected);
    ensure!(accepted > 0, "no compiler that takes {} is installed", options.language());
    Ok(())
}

impl Options {
    fn source(&self) -> Result<Source> {
        let mut source = Source::from_file(&self.file)?.language(self.language());
        for define in &self.defines {
            let (name, value) = define.split_once('=').unwrap_or((define, "1"));
            source = source.define(name, value);
        }
        let source = self.include_paths.iter().fold(source, Source::include_path);
        Ok(self.instances.iter().fold(source, Source::instantiate))
    }

    fn language(&self) -> Language {
        let extension = self.file.extension().unwrap_or_default().to_string_lossy().to_lowercase();
        match (self.language, extension.as_str()) {
            (Some(LanguageName::Cuda), _) | (None, "cu" | "cuh") => Language::Cuda,
            (Some(LanguageName::Hip), _) | (None, "hip") => Language::Hip,
            (Some(LanguageName::Opencl), _) | (None, "cl") => Language::OpenCl,
            _ => Language::Portable,
        }
    }
}
