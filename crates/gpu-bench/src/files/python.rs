//! The Python process that runs `loaders.py`, and so Python's loaders.

use std::cell::RefCell;
use std::io::{BufRead, BufReader, Lines, Write};
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};

use anyhow::{Context, Result, ensure};

use super::contest::Contender;

pub struct Python {
    /// Each is a library and a setting, with `|` between them.
    contenders: Vec<String>,
    process: RefCell<(Child, Lines<BufReader<ChildStdout>>)>,
}

impl Python {
    pub fn start(script: &Path) -> Result<Self> {
        let mut command = Command::new("python3");
        let mut child = command.arg(script).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let mut answers = BufReader::new(child.stdout.take().context("no pipe")?).lines();
        let line = answers.next().with_context(|| format!("{} has failed", script.display()))??;
        let contenders = line.split('\t').map(str::to_owned).collect();
        Ok(Self { contenders, process: RefCell::new((child, answers)) })
    }

    /// Returns the contenders whose names `is_wanted`. Each works on `path`, and must find `checksum`.
    pub fn contenders<'a>(
        &'a self,
        is_wanted: impl Fn(&str) -> bool,
        path: &'a Path,
        checksum: u64,
    ) -> Vec<Contender<'a>> {
        let wanted = self.contenders.iter().filter(|name| is_wanted(name));
        wanted
            .map(|name| {
                let (library, setting) = name.split_once('|').unwrap_or((name, ""));
                Contender::new(library, setting, move || self.run(name, path, checksum))
            })
            .collect()
    }

    /// Returns the seconds taken, which are infinite if this machine does not allow the contender's setting.
    fn run(&self, contender: &str, path: &Path, checksum: u64) -> Result<f64> {
        let (child, answers) = &mut *self.process.borrow_mut();
        writeln!(child.stdin.as_mut().context("no pipe")?, "{contender}\t{}", path.display())?;
        let answer = answers.next().with_context(|| format!("{contender} has ended Python"))??;
        let Some((seconds, found)) = answer.split_once(' ') else { return Ok(f64::INFINITY) };
        ensure!(found.parse() == Ok(checksum), "{contender} has the wrong data");
        Ok(seconds.parse()?)
    }
}

impl Drop for Python {
    fn drop(&mut self) {
        // Waiting first closes the script's input, which ends it.
        let _ = self.process.get_mut().0.wait();
    }
}
