use proptest::prelude::*;

use super::*;
use crate::order::TestClock;

type TestHeap = Heap<TestClock, ()>;

fn heap() -> TestHeap {
    Heap::new([10, 100, 1000], 1)
}

fn fit(size: usize, clock: u64) -> Fit {
    Fit { size, largest_chunk: usize::MAX, clock }
}

fn grow(heap: &mut TestHeap, size: usize, taken: usize) -> Cut<TestClock, ()> {
    let part = heap.grow((), size, taken);
    heap.take(part)
}

#[test]
fn a_busy_range_does_not_spoil_the_clean_one_that_it_joins() {
    let a = TestClock::new(1);
    let mut heap = heap();
    let mut cut = grow(&mut heap, 100, 10);
    cut.usage.record(&a, 1, 0..10, true, |_| true);
    heap.free(cut.segment, &cut.usage);
    assert!(heap.find_ready(fit(95, 2)).is_none() && heap.remove_finished(|_| true).is_empty());
    assert_eq!(heap.find_ready(fit(90, 2)).unwrap().1, 10..100);
    assert_eq!(heap.find_ready(fit(10, 1)).unwrap().1, 0..10);
}

#[test]
fn a_search_finds_the_clean_middle_of_a_range_with_busy_ends() {
    let a = TestClock::new(1);
    let mut heap = Heap::new([10, 100, 1000], 8);
    let mut cut = grow(&mut heap, 96, 96);
    [0..3, 90..96].into_iter().for_each(|end| cut.usage.record(&a, 1, end, true, |_| true));
    heap.free(cut.segment, &cut.usage);
    assert!(heap.find_ready(fit(80, 2)).is_none() && heap.search_ready(fit(88, 2)).is_none());
    assert_eq!(heap.search_ready(fit(80, 2)).unwrap().1, 8..88);
}

#[test]
fn a_block_is_not_cut_from_too_large_a_chunk() {
    let mut heap = heap();
    grow(&mut heap, 50, 45);
    assert!(heap.find_busy(Fit { largest_chunk: 49, ..fit(5, 1) }).is_none());
    assert!(heap.find_ready(Fit { largest_chunk: 49, ..fit(5, 1) }).is_none());
    assert!(heap.find_ready(Fit { largest_chunk: 50, ..fit(5, 1) }).is_some());
}

#[test]
fn a_gap_reaches_over_the_free_memory_beside_it_unless_that_is_busy() {
    let a = TestClock::new(1);
    let mut heap = heap();
    let gap = heap.add_address_range((), 100);
    let free = heap.set_mapped((gap.segment, 0..60));
    let mut cut = heap.take((free, 0..60));
    cut.usage.record(&a, 1, 0..10, true, |_| true);
    heap.free(cut.segment, &cut.usage);
    let (_, (free, _)) = heap.free_in_address_ranges(1).next().unwrap();
    heap.set_unmapped((free, 50..60));
    heap.set_unmapped((free, 20..30));

    let gaps = |clock| {
        let mut all: Vec<_> = heap.gaps(clock).map(|it| (it.pages, it.with_neighbours)).collect();
        all.sort_by_key(|(pages, _)| pages.start);
        all
    };
    assert_eq!(gaps(1), [(20..30, 0..50), (50..100, 30..100)]);
    assert_eq!(gaps(2), [(20..30, 20..50), (50..100, 30..100)]);
    assert_eq!((heap.free_bytes(), heap.idle().count(), heap.allocations().count()), (40, 0, 0));
}

proptest! {
    /// The model holds, for each byte, whether it is handed out and each clock's last use.
    #[test]
    fn cuts_are_disjoint_and_inherit_every_unfinished_use(
        ops in prop::collection::vec((0..3usize, 1..24usize, any::<bool>(), any::<usize>()), 1..500),
    ) {
        const SIZE: usize = 1024;
        let clocks = [1, 2, 3].map(TestClock::new);
        let mut heap = heap();
        heap.grow((), SIZE, 1);
        let mut live = Vec::new();
        let mut taken = [false; SIZE];
        let mut last_use = [[0; 3]; SIZE];
        for (seq, (on, size, take, pick)) in (1..).zip(ops) {
            let id = clocks[on].id();
            if pick % 50 == 0 {
                clocks[on].1.set(seq - 1);
            }
            if !take && !live.is_empty() {
                let cut: Cut<_, _> = live.swap_remove(pick % live.len());
                taken[cut.range.clone()].fill(false);
                heap.free(cut.segment, &cut.usage);
                continue;
            }
            let ready = heap.find_ready(fit(size, id)).or_else(|| heap.search_ready(fit(size, id)));
            let is_ready = ready.is_some();
            let Some(part) = ready.or_else(|| heap.find_busy(fit(size, id))) else {
                prop_assert!(!taken.windows(size).any(|bytes| !bytes.contains(&true)));
                continue;
            };
            let mut cut = heap.take(part);
            prop_assert!(!is_ready || !cut.usage.is_busy_elsewhere(id));
            for byte in cut.range.clone() {
                prop_assert!(!std::mem::replace(&mut taken[byte], true));
                for (clock, &used) in clocks.iter().zip(&last_use[byte]) {
                    let mut known = cut.usage.conflicts(byte..byte + 1, true);
                    let inherited = known.any(|it| it.clock.id() == clock.id() && it.seq >= used);
                    prop_assert!(used <= clock.finished() || inherited);
                }
                last_use[byte][on] = seq;
            }
            cut.usage.record(&clocks[on], seq, cut.range.clone(), false, |_| true);
            live.push(cut);
        }
        live.into_iter().for_each(|cut| heap.free(cut.segment, &cut.usage));
        prop_assert_eq!((heap.free_bytes(), heap.idle().count()), (SIZE, 1));
    }
}
