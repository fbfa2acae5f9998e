//! The local rank: a process's index among those that a launcher, such as `mpirun`, started on its machine.

use gpu_core::{Error, ErrorKind, Result};

/// The variables that torchrun, Open MPI, MPICH and Intel MPI, MVAPICH, PALS, and Slurm set. The first one that is set
/// wins, so a launcher that can run inside another comes before it.
const VARIABLES: [&str; 6] = [
    "LOCAL_RANK",
    "OMPI_COMM_WORLD_LOCAL_RANK",
    "MPI_LOCALRANKID",
    "MV2_COMM_WORLD_LOCAL_RANK",
    "PALS_LOCAL_RANKID",
    "SLURM_LOCALID",
];

/// Returns the local rank, or zero if no launcher started the process.
pub(super) fn local_rank() -> Result<usize> {
    let read = |name| Some((name, std::env::var_os(name)?.to_string_lossy().trim().to_owned()));
    let set = VARIABLES.into_iter().filter_map(read).find(|(_, value)| !value.is_empty());
    set.map_or(Ok(0), |(name, value)| {
        value.parse().map_err(|_| {
            Error::new(ErrorKind::InvalidValue, format!("{name} is `{value}`, which is not a rank"))
        })
    })
}
