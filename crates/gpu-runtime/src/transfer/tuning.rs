//! Every size and count that decides how a copy is done.

use std::ops::RangeInclusive;
use std::time::Duration;

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;

/// The thresholds of the transfer engine. Each group names the `gpu-bench` suite that set it, on an H100. Run that
/// suite before and after changing one.
#[derive(Clone, Debug)]
#[cfg_attr(not(all(target_os = "linux", feature = "safetensors")), allow(dead_code))]
pub(super) struct Tuning {
    // The staging memory and the copy workers. Set by `gpu-bench transfer crowding`.
    /// The most threads that work on one copy, the caller's included, unless the user sets another number.
    pub(super) default_threads: usize,
    /// The same for a file. A thread reads the page cache more slowly than it copies memory.
    pub(super) default_file_threads: usize,
    /// The most pinned memory in staging slots, unless the user sets another limit.
    pub(super) default_staging_bytes: usize,
    /// The size of a staging slot, and so of the largest piece. The link idles for about 2 µs between pieces.
    pub(super) slot_bytes: usize,
    /// The most slots that one copy holds at a time. A download cycles through all of them. With fewer it would reuse
    /// a slot that is still in the CPU's caches, which halves the rate at which the device can fill it.
    pub(super) max_slots_per_copy: usize,
    /// The most slots that one stream may have queued on the device. This keeps the link busy, and leaves the other
    /// slots to other streams.
    pub(super) max_queued_slots_per_stream: usize,

    // Contiguous copies. Set by `gpu-bench transfer`.
    /// An upload up to this size is staged on every device, so that the call need not wait for its stream.
    pub(super) max_always_staged_upload_bytes: usize,
    /// A copy up to this size goes as one piece: more driver calls would cost more than the overlap gains.
    pub(super) max_single_piece_bytes: usize,
    /// The size of the first and last pieces of a pipelined copy.
    pub(super) min_piece_bytes: usize,
    /// The bytes of memory that a thread claims and copies at a time. A piece is a whole number of stripes.
    pub(super) stripe_bytes: usize,
    /// An upload leases its next slot once no more than this is left for the threads to claim, or two stripes for each
    /// thread if that is more.
    pub(super) max_upload_backlog_bytes: usize,
    /// A download enqueues this many pieces before it first looks for a finished one.
    pub(super) min_download_pieces_in_flight: usize,
    /// A download polls the driver only when each thread has at most this many stripes left to claim, because a poll
    /// takes a sixth as long as copying a stripe.
    pub(super) max_stripes_per_thread_to_poll: usize,
    /// An upload of this size fills its slots with non-temporal stores, because the device reads them sooner from RAM
    /// than from the CPU's caches.
    pub(super) min_non_temporal_upload_bytes: usize,
    /// A download of this size would not stay in the CPU's caches anyway, so it uses non-temporal stores.
    pub(super) min_non_temporal_download_bytes: usize,

    // Waking the copy workers. Set by `gpu-bench cold-transfer`.
    /// A copy gets one thread for each this many bytes. A smaller share is not worth waking a thread for.
    pub(super) min_bytes_per_thread: usize,
    /// How long a thread spins for more work before it sleeps. It is about what waking it again would cost.
    pub(super) max_spin: Duration,
    /// A copy up to this size does not wake the workers, unless it closely follows another. It would be over before
    /// their help had paid for waking them.
    pub(super) max_lone_copy_bytes: usize,
    /// How many other workers each worker wakes as it joins a copy. The caller of a download wakes as many.
    pub(super) wake_fan_out: usize,
    /// Where the workers may use only idle CPUs, how long a reading of the load is used. A reading takes microseconds.
    pub(super) max_load_age: Duration,

    // Uploads from a newly mapped file. Set by `gpu-bench/unmodified`.
    /// How far ahead of the copy its source is faulted in. The copy must not catch up while one page table is filled.
    pub(super) fault_ahead_bytes: usize,

    // Downloads into a new `Vec`. Set by `gpu-bench new-vec`.
    /// The pages of a new `Vec` are faulted in by one thread for each this many bytes.
    pub(super) min_page_fault_bytes_per_thread: usize,

    // Copies on a borrowed stream, as in `gpu-runtime run`. Set by `gpu-bench/unmodified`.
    /// The slots that the first such copy may pin. Pinning one takes as long as the driver takes to copy 24 MiB.
    pub(super) first_borrowed_slots: usize,
    /// They may pin one more for each this many bytes that they have copied.
    pub(super) borrowed_bytes_per_slot: usize,
    /// Another library's destination gets huge pages only from this size on. glibc maps such a block on its own, so the
    /// advice ends when the block is freed. On a smaller one it would stay with the heap.
    pub(super) min_new_destination_bytes: usize,

    // 2D and 3D copies. Set by `gpu-bench rows`.
    /// The most driver calls for one copy: one for each layer, or for each row where the driver has no 2D copy.
    pub(super) max_driver_calls: usize,
    /// Up to this many rows, the driver's 2D copy to or from a slot is faster than a second step on the device.
    pub(super) max_rows_through_slot: usize,
    /// The shapes for which the built-in kernel beats the driver's 2D copy on the device.
    pub(super) kernel_wins: [NarrowRows; 2],
    /// The uploads that the driver packs faster than we do.
    pub(super) driver_wins_upload: WideRows,
    /// The downloads that the driver unpacks faster than we do.
    pub(super) driver_wins_download: WideRows,
    /// A part of a row or of a batch that is shorter than this is never written with non-temporal stores.
    pub(super) min_non_temporal_part_bytes: usize,
    /// Short rows are gathered in a buffer of this size before they go to a slot with non-temporal stores.
    pub(super) gather_buffer_bytes: usize,

    // Batches of copies, and the built-in kernels. Set by `gpu-bench batches rows`.
    /// A batch with fewer small copies than this is faster one copy at a time.
    pub(super) min_packed_copies: usize,
    /// A copy of this size or more is faster on its own than packed with others.
    pub(super) min_unpacked_copy_bytes: usize,
    /// A batch with more copies than this in one buffer is ordered as one access that spans them all. The buffer's
    /// access tracker would merge them anyway.
    pub(super) max_separate_accesses: usize,
    /// The most threads in a group of a built-in kernel.
    pub(super) max_kernel_group_size: usize,
    /// The most groups of a built-in kernel for each compute unit. The kernels loop over the rest of the work.
    pub(super) max_kernel_groups_per_unit: usize,

    // Files. Set by `gpu-bench files`.
    /// Reads through the page cache.
    pub(super) cached_read: FilePace,
    /// Reads with direct I/O. A disk reaches its full rate only with many megabytes in flight.
    pub(super) direct_read: FilePace,
    /// Writes with `pwrite`. A file system locks the file for each, so more threads only contend.
    pub(super) plain_write: FilePace,
    /// Writes into a mapping, where the threads fill pages side by side.
    pub(super) mapped_write: FilePace,
    /// With fewer threads than this, a mapping is slower than `pwrite`.
    pub(super) min_mapped_write_threads: usize,
    /// A stripe of a file is short enough that each thread gets this many.
    pub(super) min_file_stripes_per_thread: usize,
    /// A read asks whether the file is in the page cache once for each this many bytes.
    pub(super) cache_probe_bytes: usize,
    /// A read uses direct I/O only if this much is not cached. A shorter one would save milliseconds, and would leave
    /// the file uncached for the next.
    pub(super) min_direct_read_bytes: usize,
    /// The small ranges of a file are packed only if there are this many. Fewer gain too little to pay for compiling
    /// the built-in kernel, in a program that loads one model.
    pub(super) min_packed_ranges: usize,
    /// The most small ranges that are packed in one scratch block. This bounds the block's size.
    pub(super) max_packed_ranges: usize,

    // Limits on temporary host memory, which no benchmark measures.
    /// A fill whose value the driver cannot take uploads this many bytes of it, and doubles them on the device.
    pub(super) max_fill_seed_bytes: usize,
    /// A copy between devices with no peer access passes through host memory in steps of this size.
    pub(super) max_peer_bounce_bytes: usize,
}

/// The threads and the stripes at which one way of reading or writing a file is fastest.
#[derive(Clone, Copy, Debug)]
pub(super) struct FilePace {
    pub(super) max_threads: usize,
    /// A power of two that divides the size of a slot.
    pub(super) max_stripe_bytes: usize,
}

/// Many short rows.
#[derive(Clone, Debug)]
pub(super) struct NarrowRows {
    /// A word is the widest load, up to 16 bytes, that the rows are aligned for.
    pub(super) max_words_per_row: usize,
    pub(super) min_rows: usize,
}

/// Wide, aligned rows in a copy that is too large for call overhead to dominate, and too small for copy workers to pay.
/// A driver packs those as fast as one of our threads, and starts the link sooner. With other alignments or more rows
/// it is many times slower.
#[derive(Clone, Debug)]
pub(super) struct WideRows {
    pub(super) min_width: usize,
    pub(super) max_rows: usize,
    /// The width, both pitches and the device offset must be multiples of this.
    pub(super) alignment: usize,
    pub(super) total_bytes: RangeInclusive<usize>,
}

pub(super) const TUNING: Tuning = Tuning {
    default_threads: 12,
    default_file_threads: 16,
    default_staging_bytes: 96 * MIB,
    slot_bytes: 4 * MIB,
    max_slots_per_copy: 12,
    max_queued_slots_per_stream: 4,

    max_always_staged_upload_bytes: 256 * KIB,
    max_single_piece_bytes: 768 * KIB,
    min_piece_bytes: 256 * KIB,
    stripe_bytes: 64 * KIB,
    max_upload_backlog_bytes: 2 * MIB,
    min_download_pieces_in_flight: 3,
    max_stripes_per_thread_to_poll: 2,
    min_non_temporal_upload_bytes: 32 * KIB,
    min_non_temporal_download_bytes: 8 * MIB,

    min_bytes_per_thread: 256 * KIB,
    max_spin: Duration::from_micros(200),
    max_lone_copy_bytes: 1280 * KIB,
    wake_fan_out: 3,
    max_load_age: Duration::from_millis(1),

    fault_ahead_bytes: 16 * MIB,

    min_page_fault_bytes_per_thread: 4 * MIB,

    first_borrowed_slots: 2,
    borrowed_bytes_per_slot: 64 * MIB,
    min_new_destination_bytes: 32 * MIB,

    max_driver_calls: 2,
    max_rows_through_slot: 1024,
    kernel_wins: [
        NarrowRows { max_words_per_row: 4, min_rows: 1025 },
        NarrowRows { max_words_per_row: 32, min_rows: 32_769 },
    ],
    driver_wins_upload: WideRows {
        min_width: 32,
        max_rows: 16_384,
        alignment: 32,
        total_bytes: 32 * KIB..=2 * MIB,
    },
    driver_wins_download: WideRows {
        min_width: 256,
        max_rows: 16_384,
        alignment: 32,
        total_bytes: 128 * KIB + 1..=2560 * KIB,
    },
    min_non_temporal_part_bytes: 4 * KIB,
    gather_buffer_bytes: 16 * KIB,

    min_packed_copies: 8,
    min_unpacked_copy_bytes: 64 * KIB,
    max_separate_accesses: 32,
    max_kernel_group_size: 256,
    max_kernel_groups_per_unit: 16,

    cached_read: FilePace { max_threads: usize::MAX, max_stripe_bytes: 512 * KIB },
    direct_read: FilePace { max_threads: usize::MAX, max_stripe_bytes: MIB },
    plain_write: FilePace { max_threads: 1, max_stripe_bytes: 4 * MIB },
    mapped_write: FilePace { max_threads: 12, max_stripe_bytes: MIB },
    min_mapped_write_threads: 2,
    min_file_stripes_per_thread: 4,
    cache_probe_bytes: 8 * MIB,
    min_direct_read_bytes: 64 * MIB,
    min_packed_ranges: 1024,
    max_packed_ranges: 2048,

    max_fill_seed_bytes: 64 * KIB,
    max_peer_bounce_bytes: 32 * MIB,
};

// The staging ring and the plan rely on these.
const _: () = {
    assert!(TUNING.slot_bytes.is_multiple_of(TUNING.stripe_bytes));
    assert!(TUNING.min_piece_bytes >= TUNING.stripe_bytes);
    assert!(TUNING.max_single_piece_bytes <= TUNING.slot_bytes);
};
