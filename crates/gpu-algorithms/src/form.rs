//! Which form of the kernels a device gets, and how work is shared among its groups.

use std::cell::Cell;

use gpu_runtime::{Device, DeviceInfo, DeviceKind, Grid};

/// The number of items in a group on a GPU. A sort gives each item one of the 256 values of a byte.
pub(crate) const GROUP_SIZE: usize = 256;
/// The bytes of shared memory that the kernels for GPUs need at least.
const SHARED_BYTES: u64 = 32 << 10;
/// The bytes that the larger tiles need. Every NVIDIA GPU has them.
pub(crate) const LARGE_SHARED_BYTES: u64 = 48 << 10;
/// From Volta on, NVIDIA guarantees that every thread of a group that has started makes progress.
const FIRST_WITH_PROGRESS: u32 = 70;

/// One of the three ways in which each algorithm is written.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Form {
    /// Each group is one item, with a long range to itself. It suits a CPU, and runs anywhere.
    Serial,
    /// Groups work on tiles, and results pass between tiles only from one launch to the next.
    MultiPass,
    /// Groups work on tiles, and wait for earlier tiles' results.
    SinglePass,
}

/// Choices that a test makes in place of the device's.
#[derive(Clone, Copy, Debug, Default)]
pub struct Overrides {
    /// The form to use.
    pub form: Option<Form>,
    /// Sorts as if the input had billions of keys.
    pub large_sorts: bool,
    /// Multiplies matrices as if no library were installed.
    pub no_gemm_library: bool,
}

thread_local!(static OVERRIDES: Cell<Overrides> = Cell::default());

impl Overrides {
    /// Applies these choices to this thread's later calls.
    pub fn set(self) {
        OVERRIDES.set(self);
    }

    /// Returns this thread's choices.
    pub fn get() -> Self {
        OVERRIDES.get()
    }
}

impl Form {
    /// Returns the form that this thread's calls use on `device`.
    pub fn of(device: &Device) -> Self {
        if let Some(form) = Overrides::get().form {
            return form;
        }
        let info = device.info();
        let is_too_small =
            info.max_group_size() < GROUP_SIZE || info.shared_memory() < SHARED_BYTES;
        if info.kind() == DeviceKind::Cpu || is_too_small {
            return Self::Serial;
        }
        if ["cuda", "opencl"].contains(&info.backend())
            && capability(info) >= Some(FIRST_WITH_PROGRESS)
        {
            Self::SinglePass
        } else {
            Self::MultiPass
        }
    }

    pub(crate) fn group_size(self) -> usize {
        if self == Self::Serial { 1 } else { GROUP_SIZE }
    }

    pub(crate) fn grid(self, groups: usize) -> Grid {
        Grid::new([groups], [self.group_size()])
    }

    /// Returns the number of elements for each group, in work that has a fixed cost for each group.
    ///
    /// It is a multiple of `least`, and gives each compute unit about `per_unit` groups. A kernel can count it in a `u32`.
    pub(crate) fn part_len(device: &Device, len: usize, least: usize, per_unit: usize) -> usize {
        let groups = device.info().compute_units().max(1) * per_unit;
        len.div_ceil(groups).clamp(1, 1 << 30).next_multiple_of(least)
    }

    /// Returns the number of elements for each group, in work whose elements are independent.
    pub(crate) fn elements_per_group(self, len: usize) -> usize {
        let least = if self == Self::Serial { 1 << 14 } else { 4 * GROUP_SIZE };
        // HIP allows fewer than 2^32 items in a grid.
        (len >> 17).max(1).next_multiple_of(least)
    }
}

/// Returns an NVIDIA GPU's compute capability, as 10 times the major version plus the minor.
pub(crate) fn capability(device: &DeviceInfo) -> Option<u32> {
    device.architecture().strip_prefix("sm_")?.parse().ok()
}
