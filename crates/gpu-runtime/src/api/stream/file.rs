//! Reading and writing files. These methods check their input, and the transfer engine moves the bytes.

use std::fs::File;

use bytemuck::Pod;
use gpu_core::{Error, ErrorKind, Result};

use crate::platform::file::NamedFile;
use crate::transfer::{FileCopy, FileRange};
use crate::{AsView, AsViewMut, Stream, View, ViewMut};

/// # Files
impl Stream {
    /// Fills `dst` from `file`, starting at byte `offset`.
    ///
    /// Several threads read straight into the staging memory, so the call needs no more memory for a larger file. It
    /// is ordered like a [`copy`](Self::copy) from a host slice, and returns once the file has been read. It does not
    /// change the file's position or flags.
    ///
    /// On Linux, the parts of a large file that are not in the page cache are read with direct I/O. If the file is read
    /// again, they go through the cache and stay there.
    ///
    /// ```
    /// # let stream = gpu_runtime::Device::open_default()?.stream();
    /// # let folder = tempfile::tempdir()?;
    /// # let path = folder.path().join("bytes");
    /// std::fs::write(&path, [1, 2, 3, 4, 5])?;
    ///
    /// let file = std::fs::File::open(&path)?;
    /// let mut buffer = stream.alloc::<u8>(3)?;
    /// stream.read_file(&mut buffer, &file, 2)?;
    /// assert_eq!(stream.download(&buffer)?, [3, 4, 5]);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    /// - [`OutOfBounds`](ErrorKind::OutOfBounds) if the range extends past the end of the file.
    /// - [`InvalidValue`](ErrorKind::InvalidValue) if the file is a pipe, a socket or a folder, or is not open for
    ///   reading.
    /// - [`Io`](ErrorKind::Io) if a read fails, or the file shrinks meanwhile. Only in this case may a part of `dst` have
    ///   been written. [`Error::code`] is the system's error number, if there is one.
    #[doc(alias("cuFileRead", "pread"))]
    pub fn read_file<T: Pod>(
        &self,
        dst: &mut impl AsViewMut<T>,
        file: &File,
        offset: u64,
    ) -> Result<()> {
        self.read_file_ranges(file, [(dst.as_view_mut(), offset)])
    }

    /// Writes `src` to `file`, starting at byte `offset`. The file grows if it is too short.
    ///
    /// It is ordered like a [`copy`](Self::copy) to a host slice, and returns once the system has all the bytes. To
    /// make them survive a power failure, call [`File::sync_all`] afterwards. It needs no more memory for a larger
    /// file, and does not change the file's position or flags.
    ///
    /// ```
    /// # let stream = gpu_runtime::Device::open_default()?.stream();
    /// # let folder = tempfile::tempdir()?;
    /// # let path = folder.path().join("bytes");
    /// let buffer = stream.upload(&[1u8, 2, 3])?;
    /// let file = std::fs::File::create(&path)?;
    /// stream.write_file(&file, 2, &buffer)?;
    /// assert_eq!(std::fs::read(&path)?, [0, 0, 1, 2, 3]);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    /// - [`InvalidValue`](ErrorKind::InvalidValue) if the file is a pipe, a socket or a folder, is not open for writing,
    ///   or was opened for appending.
    /// - [`OutOfBounds`](ErrorKind::OutOfBounds) if the range extends past the largest offset that a file can have.
    /// - [`Io`](ErrorKind::Io) if a write fails, as on a full disk. Only in this case may a part of the range have been
    ///   written. [`Error::code`] is the system's error number.
    #[doc(alias("cuFileWrite", "pwrite"))]
    pub fn write_file<T: Pod>(&self, file: &File, offset: u64, src: &impl AsView<T>) -> Result<()> {
        self.write_file_ranges(file, [(offset, src.as_view())])
    }

    /// Reads many ranges of `file` as one transfer, which is far faster than a call for each.
    ///
    /// Each pair is a destination and its byte offset in the file. The ranges may come in any order, and may overlap in
    /// the file. In other respects it is like [`read_file`](Self::read_file).
    ///
    /// ```
    /// # let stream = gpu_runtime::Device::open_default()?.stream();
    /// # let folder = tempfile::tempdir()?;
    /// # let path = folder.path().join("bytes");
    /// std::fs::write(&path, [1, 2, 3, 4, 5])?;
    ///
    /// let file = std::fs::File::open(&path)?;
    /// let mut head = stream.alloc::<u8>(2)?;
    /// let mut tail = stream.alloc::<u8>(1)?;
    /// stream.read_file_ranges(&file, [(head.as_view_mut(), 0), (tail.as_view_mut(), 4)])?;
    /// assert_eq!((stream.download(&head)?, stream.download(&tail)?), (vec![1, 2], vec![5]));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    /// As for [`read_file`](Self::read_file). Every range is checked before any is read.
    #[doc(alias = "cuFileBatchIOSubmit")]
    pub fn read_file_ranges<'a, T: Pod>(
        &self,
        file: &File,
        ranges: impl IntoIterator<Item = (ViewMut<'a, T>, u64)>,
    ) -> Result<()> {
        self.read_named_file(NamedFile { file, path: None }, ranges, &mut |_| Ok(()))
    }

    /// Writes many ranges of `file` as one transfer, which is far faster than a call for each.
    ///
    /// Each pair is a byte offset in the file and its source. The ranges may come in any order. In other respects it is
    /// like [`write_file`](Self::write_file).
    ///
    /// # Errors
    /// As for [`write_file`](Self::write_file), and [`Overlap`](ErrorKind::Overlap) if two ranges share a byte of the
    /// file. Every range is checked before any is written.
    pub fn write_file_ranges<'a, T: Pod>(
        &self,
        file: &File,
        ranges: impl IntoIterator<Item = (u64, View<'a, T>)>,
    ) -> Result<()> {
        crate::platform::profile::scope!("write_file");
        let file = NamedFile { file, path: None };
        let (ranges, _) = self.file_ranges(file, ranges)?;
        file.check_writable()?;
        if let Some([_, next]) =
            ranges.array_windows().find(|[range, next]| range.end() > next.host)
        {
            let message = format!("cannot write {file}: two ranges both cover byte {}", next.host);
            return Err(Error::new(ErrorKind::Overlap, message));
        }
        self.transfers().write_file(FileCopy { file, ranges, on_progress: &mut |_| Ok(()) })
    }

    /// `on_progress` is given the number of bytes that have been read so far.
    pub(crate) fn read_named_file<'a, T: Pod>(
        &self,
        file: NamedFile<'_>,
        ranges: impl IntoIterator<Item = (ViewMut<'a, T>, u64)>,
        on_progress: &mut dyn FnMut(u64) -> Result<()>,
    ) -> Result<()> {
        crate::platform::profile::scope!("read_file");
        let views = ranges.into_iter().map(|(dst, offset)| (offset, dst.into_view()));
        let (ranges, end) = self.file_ranges(file, views)?;
        file.check_readable(end)?;
        self.transfers().read_file(FileCopy { file, ranges, on_progress })
    }

    /// Checks each view and its offset. It returns the ranges that are not empty, sorted by offset, and the greatest end
    /// of any range.
    pub(crate) fn file_ranges<'a, T: Pod>(
        &self,
        file: NamedFile<'_>,
        views: impl IntoIterator<Item = (u64, View<'a, T>)>,
    ) -> Result<(Vec<FileRange<'a>>, u64)> {
        let mut ranges = Vec::new();
        let mut greatest_end = 0;
        for (offset, view) in views {
            let bytes = view.region.bytes;
            let end = offset.saturating_add(bytes as u64);
            if i64::try_from(end).is_err() {
                let message = format!("{bytes} bytes at offset {offset} cannot exist in {file}");
                return Err(Error::new(ErrorKind::OutOfBounds, message));
            }
            greatest_end = greatest_end.max(end);
            let extent = self.extent_of(view, "the buffer")?;
            ranges.extend(extent.map(|device| FileRange { device, host: offset }));
        }
        ranges.sort_by_key(|range| range.host);
        Ok((ranges, greatest_end))
    }
}
