//! The bookkeeping of uses, beside a model of vector clocks.

use std::cell::Cell;
use std::ops::Range;
use std::rc::Rc;

use proptest::prelude::*;

use super::*;

thread_local!(static LOOKS: Cell<usize> = const { Cell::new(0) });

/// It counts how often it is looked at, which measures the work done.
#[derive(Clone, Debug)]
pub(crate) struct TestClock(u64, pub(crate) Rc<Cell<u64>>);

impl TestClock {
    pub(crate) fn new(id: u64) -> Self {
        Self(id, Rc::default())
    }
}

impl Clock for TestClock {
    fn id(&self) -> u64 {
        LOOKS.set(LOOKS.get() + 1);
        self.0
    }

    fn finished(&self) -> u64 {
        LOOKS.set(LOOKS.get() + 1);
        self.1.get()
    }
}

fn waits(usage: &Usage<TestClock>, range: Range<usize>, write: bool) -> Vec<(u64, u64)> {
    usage.conflicts(range, write).map(|it| (it.clock.id(), it.seq)).collect()
}

#[test]
fn reads_wait_only_for_writes_and_halves_are_apart() {
    let (a, b, mut usage) = (TestClock::new(1), TestClock::new(2), Usage::default());
    usage.record(&a, 1, 0..8, true, |_| true);
    usage.record(&a, 2, 0..4, true, |_| true);
    usage.record(&b, 1, 4..8, false, |_| true);
    assert_eq!(waits(&usage, 4..8, false), [(1, 1)]);
    assert_eq!(waits(&usage, 4..8, true), [(1, 1), (2, 1)]);
    assert_eq!(waits(&usage, 0..4, false), [(1, 2)]);
    a.1.set(2);
    assert_eq!(waits(&usage, 0..8, true), [(2, 1)]);
}

#[test]
fn a_write_keeps_a_use_that_it_did_not_wait_for() {
    let (a, b, mut usage) = (TestClock::new(1), TestClock::new(2), Usage::default());
    usage.record(&a, 1, 0..8, true, |_| true);
    usage.record(&b, 1, 0..8, true, |_| false);
    assert_eq!(waits(&usage, 0..8, false), [(1, 1), (2, 1)]);
}

#[test]
fn the_work_for_one_use_does_not_grow_with_the_number_of_clocks() {
    for write in [false, true] {
        let looks_for_each = |clocks: usize| {
            let (mut usage, before) = (Usage::default(), LOOKS.get());
            for id in 1..=clocks {
                let range = if write { id..id + 1 } else { 0..8 };
                assert_eq!(waits(&usage, range.clone(), write), []);
                usage.record(&TestClock::new(id as u64), 1, range, write, |_| true);
            }
            assert_eq!(waits(&usage, 0..usize::MAX, true).len(), clocks);
            (LOOKS.get() - before) / clocks
        };
        assert!(looks_for_each(10_000) <= 3 * looks_for_each(100));
    }
}

#[derive(Clone, Debug)]
enum Step {
    /// A clock reads or writes a range.
    Use(usize, Range<usize>, bool),
    /// The last use is made again, as in a loop.
    Repeat,
    /// One of a clock's operations is seen to have finished.
    Finish(usize, usize),
    /// The memory goes through the pool to a new owner, as it is or split and joined at a byte.
    Reuse(Option<usize>),
}

fn steps(clocks: usize, bytes: usize, most: usize) -> impl Strategy<Value = Vec<Step>> {
    let range = prop_oneof![
        20 => (0..bytes, 1..40usize).prop_map(|(start, len)| start..start + len),
        1 => Just(0..bytes + 40),
    ];
    let step = prop_oneof![
        40 => (0..clocks, range, prop::bool::weighted(0.4)).prop_map(|(on, range, write)| Step::Use(on, range, write)),
        10 => Just(Step::Repeat),
        4 => (0..clocks, any::<usize>()).prop_map(|(on, pick)| Step::Finish(on, pick)),
        1 => prop::option::of(1..bytes + 1).prop_map(Step::Reuse),
    ];
    prop::collection::vec(step, 1..most)
}

/// A few clocks that each keep to a few ranges for a while, which is what takes the fast path.
fn loops() -> impl Strategy<Value = Vec<Step>> {
    let body = prop::collection::vec(
        (prop::sample::select(vec![0..8, 0..8, 0..8, 0..4]), any::<bool>()),
        1..6,
    );
    let owner = (0..2usize, body, any::<usize>()).prop_map(|(on, body, pick)| {
        let uses =
            body.into_iter().flat_map(|(range, write)| [Step::Use(on, range, write), Step::Repeat]);
        let ends = [Step::Finish(pick % 2, pick / 8), Step::Reuse(None)];
        uses.chain(ends.into_iter().skip(pick / 2 % 3)).collect::<Vec<_>>()
    });
    prop::collection::vec(owner, 1..12).prop_map(|owners| owners.concat())
}

/// Takes each step as `Timeline::submit` does, and checks that every operation comes after each that it conflicts
/// with, given only the waits that were asked for. Returns how many took the fast path, and how many met an index.
fn check(clock_count: usize, steps: Vec<Step>) -> (usize, usize) {
    let clocks: Vec<_> = (1..=clock_count as u64).map(TestClock::new).collect();
    let mut usage = Usage::<TestClock>::default();
    // For each operation of each clock, how far along every clock it comes after.
    let mut comes_after = vec![vec![vec![0_u64; clock_count]]; clock_count];
    // How far each clock has really run, which is as far as anything that has finished came after.
    let mut has_run = vec![0; clock_count];
    let join = |into: &mut [u64], other: &[u64]| {
        into.iter_mut().zip(other).for_each(|(ours, theirs)| *ours = (*ours).max(*theirs));
    };
    let mut past: Vec<(usize, u64, Range<usize>, bool)> = Vec::new();
    let (mut renewed, mut indexed) = (0, 0);
    for step in steps {
        let (on, range, write) = match (step, past.last()) {
            (Step::Use(on, range, write), _) => (on, range, write),
            (Step::Repeat, Some((on, _, range, write))) => (*on, range.clone(), *write),
            (Step::Repeat, None) => continue,
            (Step::Finish(on, pick), _) => {
                let seq = pick % comes_after[on].len();
                clocks[on].1.set(clocks[on].1.get().max(seq as u64));
                join(&mut has_run, &comes_after[on][seq]);
                continue;
            }
            (Step::Reuse(split), _) => {
                if let Some(end) = split {
                    let part = usage.extract(0..end);
                    usage.absorb(part);
                }
                usage.reset_for_reuse();
                continue;
            }
        };
        let mut after = comes_after[on].last().unwrap().clone();
        let seq = after[on] + 1;
        if usage.renew(clocks[on].0, seq, &range, write) {
            renewed += 1;
        } else {
            for (id, seq) in waits(&usage, range.clone(), write) {
                join(&mut after, &comes_after[id as usize - 1][seq as usize]);
            }
            let follows = |it: &Use<TestClock>| after[it.clock.0 as usize - 1] >= it.seq;
            usage.record(&clocks[on], seq, range.clone(), write, follows);
        }
        join(&mut after, &has_run);
        for (other, seq, earlier, wrote) in &past {
            let overlaps = earlier.start < range.end && range.start < earlier.end;
            assert!(!(overlaps && (write || *wrote)) || after[*other] >= *seq);
        }
        after[on] = seq;
        comes_after[on].push(after);
        past.push((on, seq, range, write));
        indexed += usize::from(usage.is_indexed());
        assert!(usage.uses.len() <= MAX_USES);
        assert!(usage.index.as_ref().is_none_or(|it| it.len() <= 256.max(4 * clock_count)));
    }
    (renewed, indexed)
}

/// Checks many random cases, and returns the sums of what `check` counted.
fn check_many(
    clocks: usize,
    cases: u32,
    steps: impl Strategy<Value = Vec<Step>>,
) -> (usize, usize) {
    let sums = Cell::new((0, 0));
    proptest!(ProptestConfig::with_cases(cases), |(steps in steps)| {
        let (renewed, indexed) = check(clocks, steps);
        sums.set((sums.get().0 + renewed, sums.get().1 + indexed));
    });
    sums.get()
}

#[test]
fn conflicting_operations_are_ordered_and_a_few_clocks_need_no_index() {
    assert_eq!(check_many(3, 256, steps(3, 2000, 400)).1, 0);
}

#[test]
fn conflicting_operations_are_ordered_on_the_fast_path() {
    assert!(check_many(2, 1000, loops()).0 > 500);
}

#[test]
fn conflicting_operations_are_ordered_among_many_clocks() {
    assert!(check_many(100, 40, steps(100, 20_000, 2000)).1 > 1000);
}
