//! The conformance suite, which runs the same cases on every backend.
//!
//! A case is a function that takes a `&Target`. Each module lists its cases in `CASES`, and `main` lists the modules.

// A case or a module that is missing from those lists would never run, so it must not compile.
#![deny(dead_code)]

mod adaptors;
mod addresses;
mod algorithms;
mod arguments;
mod bad_models;
mod blas;
mod buffers;
mod c99;
mod cache;
mod checked;
mod compiler_inputs;
mod compiling;
mod contract;
mod devices;
mod differential;
mod examples;
mod expandable;
mod faults;
mod features;
#[cfg(all(target_os = "linux", target_env = "gnu"))]
mod file_faults;
mod files;
mod foreign;
mod foreign_steps;
mod futures;
mod graph_updates;
mod graphs;
mod growable;
mod hazards;
mod headers;
mod histogram;
mod host_access;
mod host_backend;
mod implicit;
mod kernels;
mod libraries;
mod mirrors;
mod models;
mod ordering;
mod pool;
mod prelude;
mod processes;
mod quirks;
mod shapes;
mod shared;
mod stored;
mod streams;
#[cfg(all(target_os = "linux", target_env = "gnu"))]
mod system_calls;
mod traces;
mod transfers;
mod unpooled;
mod user_traits;
mod waits;

use std::fmt::Debug;
use std::process::ExitCode;

use gpu_runtime::{Error, ErrorKind};

const MIB: usize = 1 << 20;

fn main() -> ExitCode {
    processes::run_if_child();
    let cases = [
        devices::CASES,
        contract::CASES,
        buffers::CASES,
        transfers::CASES,
        files::CASES,
        models::CASES,
        bad_models::CASES,
        #[cfg(all(target_os = "linux", target_env = "gnu"))]
        file_faults::CASES,
        streams::CASES,
        kernels::CASES,
        prelude::CASES,
        c99::CASES,
        differential::CASES,
        headers::CASES,
        compiling::CASES,
        arguments::CASES,
        compiler_inputs::CASES,
        host_backend::CASES,
        checked::CASES,
        stored::CASES,
        cache::CASES,
        graphs::CASES,
        graph_updates::CASES,
        futures::CASES,
        waits::CASES,
        ordering::CASES,
        pool::CASES,
        expandable::CASES,
        growable::CASES,
        shared::CASES,
        addresses::CASES,
        shapes::CASES,
        adaptors::CASES,
        mirrors::CASES,
        foreign::CASES,
        foreign_steps::CASES,
        libraries::CASES,
        implicit::CASES,
        unpooled::CASES,
        blas::CASES,
        quirks::CASES,
        features::CASES,
        host_access::CASES,
        user_traits::CASES,
        hazards::CASES,
        faults::CASES,
        processes::CASES,
        traces::CASES,
        examples::CASES,
        histogram::CASES,
        algorithms::reductions::CASES,
        algorithms::scans::CASES,
        algorithms::selections::CASES,
        algorithms::sorts::CASES,
        algorithms::elements::CASES,
        algorithms::products::CASES,
        algorithms::calls::CASES,
        algorithms::billions::CASES,
    ];
    gpu_tests::run(&cases.concat())
}

/// Asserts that a call failed with `kind`, and that its message contains each of `mentions`.
#[track_caller]
fn refused<T: Debug>(result: Result<T, Error>, kind: ErrorKind, mentions: &[&str]) -> String {
    let error = result.unwrap_err();
    assert_eq!(error.kind(), kind, "{error}");
    for mention in mentions {
        assert!(error.to_string().contains(mention), "`{mention}` is missing from: {error}");
    }
    error.to_string()
}

/// Returns `len` random bytes, which are the same for the same seed.
///
/// An unoptimised generator is too slow for hundreds of megabytes, so the bytes repeat. The period is a prime, so
/// bytes that are misplaced by whole rows, pages or staging slots still differ from the expected ones.
fn noise(len: usize, seed: u64) -> Vec<u8> {
    const PERIOD: usize = 262_147;
    let mut period = vec![0; len.min(PERIOD)];
    fastrand::Rng::with_seed(seed).fill(&mut period);
    let mut bytes = period.repeat(len.div_ceil(PERIOD));
    bytes.truncate(len);
    bytes
}
