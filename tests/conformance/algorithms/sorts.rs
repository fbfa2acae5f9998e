//! Sorts of keys and of pairs, whole and by rows.

use std::fmt::Debug;

use gpu_algorithms::__private::{Form, Overrides};
use gpu_algorithms::{Algorithms, SortOptions};
use gpu_runtime::Pod;
use gpu_tests::{Case, Skip, Target, cases};
use half::{bf16, f16};

use super::samples::{self, Sample};
use super::{Setting, for_types, in_each_form, with};

pub const CASES: &[Case] = cases![
    keys_are_in_rusts_order,
    pairs_are_stable,
    each_row_is_sorted_alone,
    the_kernels_for_billions_of_keys_sort_a_few,
];

/// Returns the positions of the keys in their sorted order.
fn sorted_positions<K: Sample>(keys: &[K], row_len: usize, descending: bool) -> Vec<usize> {
    let mut positions: Vec<usize> = (0..keys.len()).collect();
    for row in positions.chunks_mut(row_len.max(1)) {
        row.sort_by(
            |&a, &b| if descending { keys[b].order(&keys[a]) } else { keys[a].order(&keys[b]) },
        );
    }
    positions
}

fn check_keys<K: Sample>(setting: &Setting, len: usize, turn: usize) {
    let mut keys = samples::any::<K>(len, turn);
    let mut placed = setting.place(&keys, turn);
    keys.sort_unstable_by(K::order);
    if turn % 3 == 1 {
        keys.reverse();
        setting
            .stream
            .sort_with(&mut placed.view_mut(), SortOptions::new().descending(true))
            .unwrap();
    } else {
        setting.stream.sort(&mut placed.view_mut()).unwrap();
    }
    placed.assert_is(&keys, (len, turn));
}

fn check_pairs<K: Sample, V: Pod + Debug>(
    setting: &Setting,
    rows: usize,
    row_len: usize,
    turn: usize,
) {
    let descending = turn % 3 == 1;
    let keys = samples::any::<K>(rows * row_len, turn);
    let values = samples::any_bits::<V>(keys.len(), &mut fastrand::Rng::with_seed(2));
    let (mut placed_keys, mut placed_values) =
        (setting.place(&keys, turn), setting.place(&values, turn / 2));
    let options = SortOptions::new().descending(descending);
    let options = if rows == 1 { options } else { options.rows(row_len) };
    setting
        .stream
        .sort_by_key_with(&mut placed_keys.view_mut(), &mut placed_values.view_mut(), options)
        .unwrap();

    let positions = sorted_positions(&keys, row_len, descending);
    let case = (rows, row_len, turn);
    placed_keys.assert_is(&positions.iter().map(|&at| keys[at]).collect::<Vec<_>>(), case);
    placed_values.assert_is(&positions.iter().map(|&at| values[at]).collect::<Vec<_>>(), case);
}

fn keys_are_in_rusts_order(target: &Target) -> Result<(), Skip> {
    fn check<K: Sample>(setting: &Setting) {
        for (turn, len) in setting.lengths().into_iter().enumerate() {
            check_keys::<K>(setting, len, turn);
        }
    }
    in_each_form(
        target,
        |it| for_types!(check(it): f32; u32, i32, u64, i64, f64, f16, bf16, i8, u16),
    )
}

fn pairs_are_stable(target: &Target) -> Result<(), Skip> {
    fn check<K: Sample, V: Pod + Debug>(setting: &Setting) {
        for (turn, len) in setting.lengths().into_iter().enumerate() {
            check_pairs::<K, V>(setting, 1, len, turn + size_of::<K>());
        }
    }
    in_each_form(target, |setting| {
        check::<i8, [u16; 3]>(setting);
        if setting.has_all_types {
            check::<u32, u32>(setting);
            check::<f32, u64>(&setting.shorter());
            check::<f64, u8>(&setting.shorter());
        }
    })
}

fn each_row_is_sorted_alone(target: &Target) -> Result<(), Skip> {
    in_each_form(target, |setting| {
        let shapes = [
            (0, 4),
            (9, 1),
            (700, 2),
            (300, 5),
            (40, 49),
            (5, 511),
            (3, 1024),
            (3, 1025),
            (2, 2049),
            (3, 33_000),
            (70_001, 7),
            (90, 50_257),
        ];
        for (turn, (rows, row_len)) in
            shapes.into_iter().enumerate().filter(|(_, (a, b))| a * b <= setting.max_len)
        {
            check_pairs::<i16, u32>(setting, rows, row_len, turn);
            if setting.has_all_types {
                check_pairs::<f32, u64>(setting, rows, row_len, 5 * turn);
            }
        }
    })
}

fn the_kernels_for_billions_of_keys_sort_a_few(target: &Target) -> Result<(), Skip> {
    target.needs_speed()?;
    in_each_form(target, |setting| {
        with(Overrides { large_sorts: true, ..Overrides::get() }, || {
            check_pairs::<u32, u32>(setting, 1, setting.max_len, 0);
            check_pairs::<u32, u32>(setting, 2, setting.max_len / 2, 1);
            // These are around the ends of the large tiles, which hold 36, 32 or 48 keys for each item.
            let ends = [36, 32, 48]
                .into_iter()
                .flat_map(|keys| [-1, 0, 1].map(|it| (3 * 256 * keys + it) as usize));
            for (turn, len) in ends.enumerate().filter(|_| setting.form == Form::SinglePass) {
                check_pairs::<u32, u32>(setting, 1, len, turn);
                check_keys::<u32>(setting, len, turn);
            }
        });
    })
}
