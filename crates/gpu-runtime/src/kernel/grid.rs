//! How many items a launch has, and whether the device can take that.

use gpu_core::{Error, ErrorKind, Geometry, LoadedKernel, Properties, Result};

/// The items of a launch, in groups. A group's items share `SHARED` memory and barriers.
///
/// A grid with no items launches nothing, and succeeds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Grid {
    layout: Layout,
    pub(super) shared_bytes: usize,
}

/// Smaller groups leave a GPU's schedulers idle.
const SMALLEST_GROUP: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Layout {
    ForLen(usize),
    Explicit { groups: [usize; 3], group_size: [usize; 3] },
}

impl Grid {
    /// At least `len` items along one axis, in groups of a size that suits the device, the kernel and `len`.
    ///
    /// Past the device's largest grid (2^39 items on CUDA, 2^32 on HIP) there are fewer, which `GRID_LOOP` allows for.
    pub fn for_len(len: usize) -> Self {
        Self { layout: Layout::ForLen(len), shared_bytes: 0 }
    }

    /// `groups` along each of one to three axes, each of `group_size` items.
    ///
    /// ```
    /// let tiles = gpu_runtime::Grid::new([64, 48], [16, 16]);
    /// ```
    pub fn new<const AXES: usize>(groups: [usize; AXES], group_size: [usize; AXES]) -> Self {
        const { assert!(AXES >= 1 && AXES <= 3, "a grid has one to three axes") };
        let pad = |given: [usize; AXES]| {
            std::array::from_fn(|axis| given.get(axis).copied().unwrap_or(1))
        };
        Self {
            layout: Layout::Explicit { groups: pad(groups), group_size: pad(group_size) },
            shared_bytes: 0,
        }
    }

    /// Gives each group `bytes` for the `extern __shared__` array of a CUDA or HIP kernel. Portable and OpenCL
    /// kernels take a [`SharedArray`](crate::SharedArray) instead.
    #[must_use]
    pub fn with_shared_memory(self, bytes: usize) -> Self {
        Self { shared_bytes: bytes, ..self }
    }

    /// The launch's shape; nothing, if it is empty.
    #[inline]
    pub(super) fn resolve(
        &self,
        device: &Properties,
        kernel: &LoadedKernel,
    ) -> Result<Option<Geometry>> {
        let limit = kernel.max_group_size.min(device.max_group_size);
        let axis_limit = device.max_axis_items.unwrap_or(u64::MAX);
        let (groups, group_size) = match self.layout {
            Layout::ForLen(len) => {
                let mut size =
                    device.preferred_group_size.min(limit).min(device.max_group_dims[0]).max(1)
                        as usize;
                // Every compute unit should get a group. The steps are coarse, since PoCL compiles for each size.
                while size >= 4 * SMALLEST_GROUP && len < size * device.compute_units as usize {
                    size /= 4;
                }
                size = kernel.required_group_size.map_or(size, |required| required[0] as usize);
                let most = u64::from(device.max_grid_dims[0]).min(axis_limit / size as u64);
                ([len.div_ceil(size).min(most as usize), 1, 1], [size, 1, 1])
            }
            Layout::Explicit { groups, group_size } => (groups, group_size),
        };
        if groups.contains(&0) || group_size.contains(&0) {
            return Ok(None);
        }
        let groups = within(groups, device.max_grid_dims, "groups")?;
        let group_size = within(group_size, device.max_group_dims, "items in a group")?;
        let items = group_size.iter().map(|&size| u128::from(size)).product::<u128>();
        if items > limit.into() {
            let message = format!("{items} items in a group, where this kernel allows {limit}");
            return Err(Error::new(ErrorKind::InvalidGrid, message));
        }
        if let Some(required) = kernel.required_group_size.filter(|it| *it != group_size) {
            let message =
                format!("groups of {group_size:?}, where this kernel allows only {required:?}");
            return Err(Error::new(ErrorKind::InvalidGrid, message));
        }
        let longest = (0..3)
            .map(|axis| u64::from(groups[axis]) * u64::from(group_size[axis]))
            .fold(0, u64::max);
        if longest > axis_limit {
            let message =
                format!("{longest} items along an axis, where the device allows {axis_limit}");
            return Err(Error::new(ErrorKind::InvalidGrid, message));
        }
        Ok(Some(Geometry::new(groups, group_size)))
    }
}

#[inline]
fn within(counts: [usize; 3], limits: [u32; 3], what: &str) -> Result<[u32; 3]> {
    match (0..3).find(|&axis| counts[axis] > limits[axis] as usize) {
        None => Ok(counts.map(|count| count as u32)),
        Some(axis) => Err(Error::new(
            ErrorKind::InvalidGrid,
            format!(
                "{} {what} along axis {axis}, where the device allows {}",
                counts[axis], limits[axis]
            ),
        )),
    }
}
