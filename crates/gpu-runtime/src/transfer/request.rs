//! A copy as the API hands it to the transfer engine.

use gpu_core::Endpoint;

use super::plan::{Shape, Side};
use super::shape::{Direction, Size, Strides};
use crate::memory::Extent;

/// A copy whose bounds and devices the API has checked. It is not empty.
#[derive(Clone, Copy)]
pub(crate) struct CopyRequest<'a> {
    pub(crate) dst: Operand<'a>,
    pub(crate) src: Operand<'a>,
    pub(crate) size: Size,
}

/// The source or the destination of a copy.
#[derive(Clone, Copy)]
pub(crate) struct Operand<'a> {
    pub(crate) storage: Storage<'a>,
    pub(crate) strides: Strides,
}

#[derive(Clone, Copy)]
pub(crate) enum Storage<'a> {
    /// Ordinary host memory, which the runtime does not track.
    Pageable(*mut u8),
    /// Memory of any kind that the runtime tracks, from the start of the first row to the end of the last.
    Tracked(Extent<'a>),
}

/// A copy between pageable memory and the device, with its sides named by where they are.
#[derive(Clone, Copy)]
pub(super) struct HostDeviceCopy<'a> {
    pub(super) direction: Direction,
    pub(super) device: Extent<'a>,
    pub(super) device_strides: Strides,
    pub(super) host: *mut u8,
    pub(super) host_strides: Strides,
    pub(super) size: Size,
}

impl<'a> CopyRequest<'a> {
    /// A 2D or 3D copy. Rows and layers that are adjacent on both sides are merged.
    pub(crate) fn strided(dst: Operand<'a>, src: Operand<'a>, size: Size) -> Self {
        let (size, [dst_strides, src_strides]) = size.simplified([dst.strides, src.strides]);
        Self {
            dst: Operand { strides: dst_strides, ..dst },
            src: Operand { strides: src_strides, ..src },
            size,
        }
    }

    #[inline]
    pub(super) fn contiguous(dst: Storage<'a>, src: Storage<'a>, bytes: usize) -> Self {
        let size = Size::one_row(bytes);
        Self {
            dst: Operand { storage: dst, strides: size.packed() },
            src: Operand { storage: src, strides: size.packed() },
            size,
        }
    }

    /// A contiguous copy between `device` and the pageable memory at `host`.
    #[inline]
    pub(super) fn between(device: Extent<'a>, host: *mut u8, direction: Direction) -> Self {
        let (dst, src) = direction.dst_and_src(Storage::Tracked(device), Storage::Pageable(host));
        Self::contiguous(dst, src, device.bytes)
    }

    /// The copy as the plan sees it.
    #[inline]
    pub(super) fn shape(&self) -> Shape {
        Shape { dst: self.dst.side(), src: self.src.side(), size: self.size }
    }

    /// It panics unless exactly one side is pageable, which the plan ensures for the strategies that call it.
    #[inline]
    pub(super) fn as_host_device(&self) -> HostDeviceCopy<'a> {
        let (direction, device, host) = match (self.dst.storage, self.src.storage) {
            (Storage::Tracked(device), Storage::Pageable(host)) => {
                (Direction::Upload, device, host)
            }
            (Storage::Pageable(host), Storage::Tracked(device)) => {
                (Direction::Download, device, host)
            }
            _ => unreachable!("the strategy is for a copy between pageable memory and the device"),
        };
        let (device_strides, host_strides) =
            direction.device_and_host(self.dst.strides, self.src.strides);
        HostDeviceCopy { direction, device, device_strides, host, host_strides, size: self.size }
    }

    /// The destination's and the source's extents, if neither side is pageable.
    #[inline]
    pub(crate) fn extents(&self) -> Option<(Extent<'a>, Extent<'a>)> {
        self.dst.extent().zip(self.src.extent())
    }
}

impl<'a> Operand<'a> {
    #[inline]
    pub(super) fn tracked(extent: Extent<'a>, strides: Strides) -> Self {
        Self { storage: Storage::Tracked(extent), strides }
    }

    #[inline]
    pub(super) fn extent(&self) -> Option<Extent<'a>> {
        match self.storage {
            Storage::Pageable(_) => None,
            Storage::Tracked(extent) => Some(extent),
        }
    }

    /// The operand as a backend takes it.
    #[inline]
    pub(super) fn endpoint(&self) -> Endpoint<'a> {
        match self.storage {
            Storage::Pageable(start) => Endpoint::Host(start),
            Storage::Tracked(extent) => extent.endpoint(),
        }
    }

    #[inline]
    fn side(&self) -> Side {
        let extent = self.extent();
        Side {
            kind: extent.map(|extent| extent.kind()),
            offset: extent.map_or(0, |extent| extent.span().offset),
            strides: self.strides,
        }
    }
}
