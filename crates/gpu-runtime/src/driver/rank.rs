//! A process's number among those that a launcher started on its machine.

use gpu_core::{Error, ErrorKind, Result};

/// Of torchrun, Open MPI, MPICH and Intel MPI, MVAPICH, PALS, and Slurm. A launcher that runs inside another comes first.
const VARIABLES: [&str; 6] = [
    "LOCAL_RANK",
    "OMPI_COMM_WORLD_LOCAL_RANK",
    "MPI_LOCALRANKID",
    "MV2_COMM_WORLD_LOCAL_RANK",
    "PALS_LOCAL_RANKID",
    "SLURM_LOCALID",
];

/// Zero, for a process that no launcher started.
pub(super) fn local_rank() -> Result<usize> {
    let read = |name| Some((name, std::env::var_os(name)?.to_string_lossy().trim().to_owned()));
    let set = VARIABLES.into_iter().filter_map(read).find(|(_, value)| !value.is_empty());
    set.map_or(Ok(0), |(name, value)| {
        value.parse().map_err(|_| {
            Error::new(ErrorKind::InvalidValue, format!("{name} is `{value}`, which is not a rank"))
        })
    })
}
