//! The grid of a launch, and its check against the limits of the device and the kernel.

use gpu_core::{DeviceKind, Error, ErrorKind, Geometry, LoadedKernel, Properties, Result};

/// How many items a launch runs, and how they are grouped. An item is a CUDA thread or an OpenCL work-item, and a group
/// is a CUDA block or an OpenCL work-group. The items of a group share `SHARED` memory and barriers.
///
/// A grid with no items launches nothing, and succeeds.
///
/// ```
/// use gpu_runtime::Grid;
///
/// let one_item_for_each_element = Grid::for_len(1_000_000);
/// let tiles_of_an_image = Grid::new([64, 48], [16, 16]);
/// ```
#[doc(alias("dim3", "gridDim", "blockDim", "NDRange", "LaunchConfig"))]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Grid {
    layout: Layout,
    shared_bytes: usize,
}

/// Smaller groups leave a GPU's schedulers idle.
const SMALLEST_GROUP: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Layout {
    ForLen(usize),
    ForExtent([usize; 3]),
    Explicit { groups: [usize; 3], group_size: [usize; 3] },
}

impl Grid {
    /// At least `len` items along one axis, in groups of a size that suits the device, the kernel and `len`.
    ///
    /// If `len` exceeds the device's largest grid (2^39 items on CUDA, 2^32 on HIP), the launch has fewer items than
    /// `len`. A kernel that uses `GRID_LOOP` still covers every element.
    pub fn for_len(len: usize) -> Self {
        Self { layout: Layout::ForLen(len), shared_bytes: 0 }
    }

    /// At least `extent` items along each of one to three axes, in groups of a shape that suits the device, the kernel
    /// and the extent. The kernel must skip the items that lie outside it.
    ///
    /// ```
    /// let (width, height) = (1920, 1080);
    /// let one_item_for_each_pixel = gpu_runtime::Grid::for_extent([width, height]);
    /// ```
    pub fn for_extent<const AXES: usize>(extent: [usize; AXES]) -> Self {
        Self { layout: Layout::ForExtent(padded(extent)), shared_bytes: 0 }
    }

    /// A grid of one to three axes, with `groups` groups along each, and `group_size` items along each in a group.
    ///
    /// ```
    /// let tiles = gpu_runtime::Grid::new([64, 48], [16, 16]);
    /// ```
    pub fn new<const AXES: usize>(groups: [usize; AXES], group_size: [usize; AXES]) -> Self {
        Self {
            layout: Layout::Explicit { groups: padded(groups), group_size: padded(group_size) },
            shared_bytes: 0,
        }
    }

    /// Gives each group `bytes` for the `extern __shared__` array of a CUDA or HIP kernel. Portable and OpenCL
    /// kernels take a [`SharedArray`](crate::SharedArray) instead.
    #[must_use]
    pub fn with_shared_memory(self, bytes: usize) -> Self {
        Self { shared_bytes: bytes, ..self }
    }

    /// The bytes of dynamic shared memory for each group.
    #[inline]
    pub(crate) fn shared_bytes(&self) -> usize {
        self.shared_bytes
    }

    /// Chooses the group size if the user has not, and checks every limit. It returns `None` if the grid is empty.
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
                // Every compute unit should get a group. The steps are coarse, because PoCL recompiles for each size.
                while size >= 4 * SMALLEST_GROUP && len < size * device.compute_units as usize {
                    size /= 4;
                }
                size = kernel.required_group_size.map_or(size, |required| required[0] as usize);
                let most = u64::from(device.max_grid_dims[0]).min(axis_limit / size as u64);
                ([len.div_ceil(size).min(most as usize), 1, 1], [size, 1, 1])
            }
            Layout::ForExtent(extent) => {
                let required = kernel.required_group_size.map(|size| size.map(|it| it as usize));
                let size = required.unwrap_or_else(|| group_for(extent, device, limit));
                (std::array::from_fn(|axis| extent[axis].div_ceil(size[axis])), size)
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
        let shared_bytes = self.shared_bytes;
        let most = kernel.max_shared_bytes;
        if shared_bytes > most as usize {
            let message =
                format!("{shared_bytes} bytes of shared memory, where this kernel allows {most}");
            return Err(Error::new(ErrorKind::InvalidGrid, message));
        }
        let mut geometry = Geometry::new(groups, group_size);
        geometry.shared_bytes = shared_bytes as u32;
        Ok(Some(geometry))
    }
}

fn padded<const AXES: usize>(given: [usize; AXES]) -> [usize; 3] {
    const { assert!(AXES >= 1 && AXES <= 3, "a grid has one to three axes") };
    std::array::from_fn(|axis| given.get(axis).copied().unwrap_or(1))
}

/// Chooses the shape of a group of at most `limit` items. It doubles one axis at a time, never far past the extent.
fn group_for(extent: [usize; 3], device: &Properties, limit: u32) -> [usize; 3] {
    let mut size = [1; 3];
    let mut grow = |axis: usize, wanted: usize, items: u32| {
        let most = device.max_group_dims[axis] as usize;
        while size[axis] < wanted.min(extent[axis])
            && 2 * size[axis] <= most
            && 2 * size.iter().product::<usize>() <= items as usize
        {
            size[axis] *= 2;
        }
    };
    // First comes what the limit on the number of groups demands.
    for axis in [1, 2] {
        grow(axis, extent[axis].div_ceil(device.max_grid_dims[axis].max(1) as usize), limit);
    }
    // A row of a warp's width makes a GPU's accesses coalesce. A CPU vectorises along a row, so it wants a long one.
    let row =
        if device.kind == DeviceKind::Cpu { 8 * device.lane_count } else { device.lane_count };
    let items = device.preferred_group_size.min(limit);
    for (axis, wanted) in [(0, row as usize), (1, usize::MAX), (2, usize::MAX), (0, usize::MAX)] {
        grow(axis, wanted, items);
    }
    size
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
