//! Properties of the plan, over random shapes, devices, conditions and tunings.

use proptest::prelude::{ProptestConfig, any, prop, prop_assert, prop_assert_eq, proptest};
use proptest::strategy::Strategy as Generator;

use super::*;
use crate::transfer::tuning::TUNING;

const GPU: DeviceTraits = DeviceTraits {
    stages_large_copies: true,
    has_pitched_copies: true,
    has_copier: false,
    threads: 12,
    file_threads: 16,
};
const ALL_AVAILABLE: Conditions = Conditions {
    has_slot: true,
    has_scratch: true,
    has_kernels: true,
    upload_starts_at_once: true,
};

/// Numbers of every magnitude below `2^bits`, half of them round.
fn count(bits: u32) -> impl Generator<Value = usize> {
    (0..bits, any::<usize>(), any::<bool>())
        .prop_map(|(bits, seed, round)| if round { 1 << bits } else { seed % (1 << bits) + 1 })
}

fn shapes() -> impl Generator<Value = Shape> {
    use MemoryKind::*;
    let kinds =
        vec![None, None, Some(Device), Some(Device), Some(Pinned), Some(Mapped), Some(Managed)];
    let gap = || prop::option::of(count(9)).prop_map(Option::unwrap_or_default);
    let side = (prop::sample::select(kinds), gap(), gap(), gap());
    (count(22), count(17), count(3), prop::array::uniform2(side)).prop_map(
        |(width, rows, layers, sides)| {
            let strides = sides.map(|(_, _, row_gap, layer_gap)| Strides {
                row: width + row_gap,
                layer: (width + row_gap) * rows + layer_gap,
            });
            let (size, strides) = Size { width, rows, layers }.simplified(strides);
            let [dst, src] = [0, 1].map(|index| {
                let (kind, offset, ..) = sides[index];
                Side { kind, offset: kind.map_or(0, |_| offset), strides: strides[index] }
            });
            Shape { dst, src, size }
        },
    )
}

fn devices() -> impl Generator<Value = DeviceTraits> {
    (any::<[bool; 3]>(), 1..20usize).prop_map(
        |([stages_large_copies, has_pitched_copies, has_copier], threads)| DeviceTraits {
            stages_large_copies,
            has_pitched_copies,
            has_copier,
            threads,
            file_threads: threads + 1,
        },
    )
}

fn conditions() -> impl Generator<Value = Conditions> {
    any::<[bool; 4]>().prop_map(|[has_slot, has_scratch, has_kernels, upload_starts_at_once]| {
        Conditions { has_slot, has_scratch, has_kernels, upload_starts_at_once }
    })
}

/// The real tuning, or another that keeps the invariants which `tuning.rs` asserts.
fn tunings() -> impl Generator<Value = Tuning> {
    let other = (12..18u32, 1..80usize, 1..9usize, count(23), count(20), count(12)).prop_map(
        |(stripe_bits, stripes_per_slot, stripes_per_piece, single, per_thread, rows)| Tuning {
            stripe_bytes: 1 << stripe_bits,
            slot_bytes: stripes_per_slot << stripe_bits,
            min_piece_bytes: stripes_per_piece << stripe_bits,
            max_single_piece_bytes: single.min(stripes_per_slot << stripe_bits),
            min_bytes_per_thread: per_thread,
            max_rows_through_slot: rows,
            ..TUNING
        },
    );
    prop::option::of(other).prop_map(|other| other.unwrap_or(TUNING))
}

/// The preconditions on which the execution of each strategy relies.
fn can_run(
    strategy: Strategy,
    shape: &Shape,
    device: &DeviceTraits,
    conditions: Conditions,
    tuning: &Tuning,
) -> bool {
    let Shape { dst, src, size } = *shape;
    let in_ram = dst.is_in_host_ram() && src.is_in_host_ram();
    let crosses = !in_ram && shape.direction().is_some();
    let is_valid = |staging: Staging| {
        (1..=device.threads).contains(&staging.threads)
            && (staging.pipelined || size.bytes() <= tuning.slot_bytes)
    };
    match strategy {
        Strategy::HostCopy => in_ram,
        Strategy::Driver => !in_ram && dst.kind.is_some() && src.kind.is_some(),
        Strategy::DriverAndWait => crosses,
        Strategy::Kernel { word } => {
            let is_aligned = |side: Side| {
                let last_row = size.reach(side.strides) - size.width;
                [side.offset, side.strides.row, last_row, size.width]
                    .iter()
                    .all(|bytes| bytes.is_multiple_of(word))
            };
            conditions.has_kernels
                && [1, 2, 4, 8, 16].contains(&word)
                && [dst, src].iter().all(|&side| side.is_device_accessible() && is_aligned(side))
        }
        Strategy::Staged(staging) => {
            let device_side = if dst.kind.is_some() { dst } else { src };
            crosses && is_valid(staging) && size.reach(device_side.strides) == size.bytes()
        }
        Strategy::RowsThroughSlot { .. } => {
            crosses && conditions.has_slot && size.bytes() <= tuning.slot_bytes
        }
        Strategy::RowsThroughScratch(staging) => {
            crosses && conditions.has_scratch && is_valid(staging)
        }
        Strategy::RowsInPieces(staging) => crosses && conditions.has_slot && is_valid(staging),
    }
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(4096))]

    /// No strategy needs a resource that is missing, so planning again after each failure comes to an end.
    #[test]
    fn every_copy_gets_a_strategy_that_can_run(
        shape in shapes(), device in devices(), conditions in conditions(), tuning in tunings(),
    ) {
        let strategy = plan(&shape, &device, conditions, &tuning);
        prop_assert!(can_run(strategy, &shape, &device, conditions, &tuning), "{strategy:?}");
    }

    #[test]
    fn a_copier_sees_rows_as_rows(shape in shapes(), device in devices(), conditions in conditions()) {
        let strategy = plan(&shape, &DeviceTraits { has_copier: true, ..device }, conditions, &TUNING);
        let reshapes = matches!(strategy, Strategy::Kernel { .. } | Strategy::Staged(_) | Strategy::RowsThroughScratch(_) | Strategy::RowsInPieces(_));
        prop_assert!(shape.size.is_one_row() || !reshapes, "{strategy:?}");
    }

    #[test]
    fn an_upload_behind_other_work_does_not_wait_for_it(shape in shapes()) {
        let busy = Conditions { upload_starts_at_once: false, ..ALL_AVAILABLE };
        let waits = plan(&shape, &GPU, busy, &TUNING) == Strategy::DriverAndWait;
        prop_assert!(!waits || shape.direction() == Some(Direction::Download));
    }

    #[test]
    fn a_small_upload_is_staged_in_one_piece_on_every_device(bytes in count(19), device in devices(), conditions in conditions()) {
        let strategy = plan(&upload(bytes, 1, bytes), &device, conditions, &TUNING);
        let is_one_piece = matches!(strategy, Strategy::Staged(Staging { pipelined: false, .. }));
        prop_assert!(is_one_piece, "{strategy:?}");
    }

    #[test]
    fn pieces_are_whole_stripes_that_tile_the_copy_within_slots(total in count(28), tuning in tunings()) {
        let mut start = 0;
        while start < total {
            let end = end_of_piece(start, total, tuning.stripe_bytes, &tuning);
            prop_assert!(start < end && end <= total);
            prop_assert_eq!(start / tuning.slot_bytes, (end - 1) / tuning.slot_bytes);
            prop_assert!(end == total || end.is_multiple_of(tuning.stripe_bytes));
            start = end;
        }
    }

    #[test]
    fn a_files_stripes_tile_the_slots_and_the_pieces(total in count(30), device in devices()) {
        for pace in [TUNING.cached_read, TUNING.direct_read, TUNING.plain_write, TUNING.mapped_write] {
            let Staging { threads, stripe_bytes, .. } = file_staging(total, Direction::Download, pace, &device, &TUNING);
            prop_assert!((1..=device.file_threads.min(pace.max_threads)).contains(&threads));
            prop_assert!(stripe_bytes >= TUNING.stripe_bytes && TUNING.slot_bytes.is_multiple_of(stripe_bytes));
            let end = end_of_piece(0, total, stripe_bytes, &TUNING);
            prop_assert!(end == total || (end > 0 && end.is_multiple_of(stripe_bytes)));
        }
    }
}

/// An upload of packed rows to device memory that has the given pitch.
fn upload(width: usize, rows: usize, pitch: usize) -> Shape {
    let size = Size { width, rows, layers: 1 };
    let strides = Strides { row: pitch, layer: pitch * rows };
    Shape {
        dst: Side { kind: Some(MemoryKind::Device), offset: 0, strides },
        src: Side { kind: None, offset: 0, strides: size.packed() },
        size,
    }
}

#[test]
fn typical_copies_get_the_strategies_that_the_benchmarks_chose() {
    let choose = |shape| plan(&shape, &GPU, ALL_AVAILABLE, &TUNING);
    let pipelined =
        |threads| Staging { pipelined: true, threads, stripe_bytes: 64 << 10, non_temporal: true };
    assert_eq!(choose(upload(1 << 20, 1, 1 << 20)), Strategy::Staged(pipelined(4)));
    assert_eq!(choose(upload(1 << 34, 1, 1 << 34)), Strategy::Staged(pipelined(12)));
    assert_eq!(choose(upload(8, 100, 256)), Strategy::RowsThroughSlot { non_temporal: false });
    assert_eq!(choose(upload(1024, 1000, 2048)), Strategy::DriverAndWait);
    assert_eq!(choose(upload(8, 1 << 20, 256)), Strategy::RowsThroughScratch(pipelined(12)));

    let on_device =
        |shape: Shape| Shape { src: Side { kind: shape.dst.kind, ..shape.src }, ..shape };
    assert_eq!(choose(on_device(upload(8, 1 << 20, 256))), Strategy::Kernel { word: 8 });
    assert_eq!(choose(on_device(upload(4096, 1000, 8192))), Strategy::Driver);
}
