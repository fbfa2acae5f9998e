//! Writing a file on tmpfs through a mapping. `pwrite` locks the file, so only a mapping lets several threads fill its
//! pages at once.

use gpu_core::Result;
use memmap2::{Advice, MmapRaw, UncheckedAdvice};

use super::side::FileIo;
use crate::platform::file::NamedFile;
use crate::platform::file::linux::{allocate, is_on_tmpfs};
use crate::transfer::plan::DeviceTraits;
use crate::transfer::shape::Direction;
use crate::transfer::tuning::{FilePace, TUNING};

pub(super) struct Writer<'a> {
    plain: NamedFile<'a>,
    mapping: MmapRaw,
}

impl<'a> Writer<'a> {
    /// Returns `None` if plain writes would do as well.
    ///
    /// # Safety
    /// Nothing else changes the file while the writer lives.
    pub(super) unsafe fn new(plain: NamedFile<'a>, device: &DeviceTraits) -> Option<Self> {
        // Another file system may need more space for a page that it has allocated already, as after a snapshot. It
        // could then report a full disk only with a signal.
        if device.file_threads < TUNING.min_mapped_write_threads || !is_on_tmpfs(plain.file) {
            return None;
        }
        let mapping = MmapRaw::map_raw(plain.file).ok()?;
        // If there is no room, the plain writes fail too, and name the cause.
        allocate(plain.file, mapping.len()).then_some(Self { plain, mapping })
    }
}

impl FileIo for Writer<'_> {
    fn pace(&self, _: Direction) -> FilePace {
        TUNING.mapped_write
    }

    fn read(&self, bytes: &mut [u8], offset: u64) -> Result<()> {
        self.plain.read(bytes, offset)
    }

    fn write(&self, bytes: &[u8], offset: u64) -> Result<()> {
        let start = offset as usize;
        // Mapping the pages with one call is faster than a fault for each, and fails where a store would raise SIGBUS.
        // A kernel older than 5.14 does not know this advice.
        let is_mapped = bytes.len() >= TUNING.stripe_bytes
            && start + bytes.len() <= self.mapping.len()
            && self.mapping.advise_range(Advice::PopulateWrite, start, bytes.len()).is_ok();
        if !is_mapped {
            return self.plain.write(bytes, offset);
        }
        // SAFETY: the range lies within the mapping, its pages are allocated, and no other thread writes it. Unmapping
        // the pages of a shared mapping loses nothing, and keeps them out of the process's resident memory.
        unsafe {
            self.mapping
                .as_mut_ptr()
                .add(start)
                .copy_from_nonoverlapping(bytes.as_ptr(), bytes.len());
            let _ =
                self.mapping.unchecked_advise_range(UncheckedAdvice::DontNeed, start, bytes.len());
        }
        Ok(())
    }
}
