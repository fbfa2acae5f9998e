//! File calls on Windows, where a read or a write at an offset also moves the file's position.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::os::windows::io::{AsRawHandle, RawHandle};

use parking_lot::Mutex;

use super::Mode;

pub(super) fn read_exact_at(mut file: &File, bytes: &mut [u8], offset: u64) -> io::Result<()> {
    at(file, offset, move || file.read_exact(bytes))
}

pub(super) fn write_all_at(mut file: &File, bytes: &[u8], offset: u64) -> io::Result<()> {
    at(file, offset, move || file.write_all(bytes))
}

/// Runs `work` with the position at `offset`, and then puts the position back.
fn at(mut file: &File, offset: u64, work: impl FnOnce() -> io::Result<()>) -> io::Result<()> {
    static SEEKING: Mutex<()> = Mutex::new(());
    let _guard = SEEKING.lock();
    let position = file.stream_position()?;
    let outcome = file.seek(SeekFrom::Start(offset)).and_then(|_| work());
    outcome.and(file.seek(SeekFrom::Start(position)).map(drop))
}

pub(super) fn mode(file: &File) -> io::Result<Mode> {
    const FILE_ACCESS_INFORMATION: u32 = 8;
    const READ_DATA: u32 = 1;
    const WRITE_DATA: u32 = 2;
    const APPEND_DATA: u32 = 4;
    #[link(name = "ntdll")]
    unsafe extern "system" {
        fn NtQueryInformationFile(
            file: RawHandle,
            status: *mut [usize; 2],
            information: *mut u32,
            bytes: u32,
            class: u32,
        ) -> i32;
    }

    let mut access = 0;
    // SAFETY: the handle is open, and this class of information is one 32-bit mask.
    let status = unsafe {
        NtQueryInformationFile(
            file.as_raw_handle(),
            &mut [0; 2],
            &mut access,
            4,
            FILE_ACCESS_INFORMATION,
        )
    };
    if status < 0 {
        return Err(io::Error::other(format!("its mode cannot be found (status {status:#x})")));
    }
    let writes = access & WRITE_DATA != 0;
    Ok(Mode {
        reads: access & READ_DATA != 0,
        writes,
        appends: !writes && access & APPEND_DATA != 0,
    })
}

pub(super) fn name(file: &File) -> String {
    format!("{file:?}")
}
