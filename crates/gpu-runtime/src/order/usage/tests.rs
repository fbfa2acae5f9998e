//! Tests of `Usage`, mostly against a model that uses vector clocks.

use std::cell::Cell;
use std::ops::Range;
use std::rc::Rc;

use proptest::prelude::*;

use super::*;

thread_local!(static CLOCK_READS: Cell<usize> = const { Cell::new(0) });

/// A clock with an id and a count of finished operations. Each read of it adds to `CLOCK_READS`, which measures the
/// work that `Usage` does.
#[derive(Clone, Debug)]
pub(crate) struct TestClock(u64, pub(crate) Rc<Cell<u64>>);

impl TestClock {
    pub(crate) fn new(id: u64) -> Self {
        Self(id, Rc::default())
    }
}

impl Clock for TestClock {
    fn id(&self) -> u64 {
        CLOCK_READS.set(CLOCK_READS.get() + 1);
        self.0
    }

    fn finished(&self) -> u64 {
        CLOCK_READS.set(CLOCK_READS.get() + 1);
        self.1.get()
    }
}

fn waits(usage: &Usage<TestClock>, range: Range<usize>, write: bool) -> Vec<(u64, u64)> {
    usage.conflicts(range, write).map(|it| (it.clock.id(), it.seq)).collect()
}

#[test]
fn reads_wait_only_for_writes_and_disjoint_ranges_do_not_conflict() {
    let a = TestClock::new(1);
    let b = TestClock::new(2);
    let mut usage = Usage::default();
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
    let a = TestClock::new(1);
    let b = TestClock::new(2);
    let mut usage = Usage::default();
    usage.record(&a, 1, 0..8, true, |_| true);
    usage.record(&b, 1, 0..8, true, |_| false);
    assert_eq!(waits(&usage, 0..8, false), [(1, 1), (2, 1)]);
}

#[test]
fn the_work_for_one_use_does_not_grow_with_the_number_of_clocks() {
    for write in [false, true] {
        let reads_per_clock = |clocks: usize| {
            let mut usage = Usage::default();
            let before = CLOCK_READS.get();
            for id in 1..=clocks {
                let range = if write { id..id + 1 } else { 0..8 };
                assert_eq!(waits(&usage, range.clone(), write), []);
                usage.record(&TestClock::new(id as u64), 1, range, write, |_| true);
            }
            assert_eq!(waits(&usage, 0..usize::MAX, true).len(), clocks);
            (CLOCK_READS.get() - before) / clocks
        };
        assert!(reads_per_clock(10_000) <= 3 * reads_per_clock(100));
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
    /// The pool reuses the memory for a new buffer, either unchanged or after splitting it at a byte and joining it
    /// again.
    Reuse(Option<usize>),
}

fn steps(clocks: usize, bytes: usize, max_steps: usize) -> impl Strategy<Value = Vec<Step>> {
    let range = prop_oneof![
        20 => (0..bytes, 1..40usize).prop_map(|(start, len)| start..start + len),
        1 => Just(0..bytes + 40),
    ];
    let step = prop_oneof![
        40 => (0..clocks, range, prop::bool::weighted(0.4)).prop_map(|(clock, range, write)| Step::Use(clock, range, write)),
        10 => Just(Step::Repeat),
        4 => (0..clocks, any::<usize>()).prop_map(|(clock, pick)| Step::Finish(clock, pick)),
        1 => prop::option::of(1..bytes + 1).prop_map(Step::Reuse),
    ];
    prop::collection::vec(step, 1..max_steps)
}

/// Generates steps in which each buffer has one of two clocks repeat a few ranges, which exercises the fast path.
fn loops() -> impl Strategy<Value = Vec<Step>> {
    let body = prop::collection::vec(
        (prop::sample::select(vec![0..8, 0..8, 0..8, 0..4]), any::<bool>()),
        1..6,
    );
    let buffer = (0..2usize, body, any::<usize>()).prop_map(|(clock, body, pick)| {
        let uses = body
            .into_iter()
            .flat_map(|(range, write)| [Step::Use(clock, range, write), Step::Repeat]);
        let ends = [Step::Finish(pick % 2, pick / 8), Step::Reuse(None)];
        uses.chain(ends.into_iter().skip(pick / 2 % 3)).collect::<Vec<_>>()
    });
    prop::collection::vec(buffer, 1..12).prop_map(|buffers| buffers.concat())
}

/// Performs each step as `Timeline::submit` does. It checks that the waits that `Usage` asks for are enough to order
/// every operation after all that it conflicts with. Returns how many operations took the fast path, and how many left
/// `Usage` with an index.
fn check(clock_count: usize, steps: Vec<Step>) -> (usize, usize) {
    let clocks: Vec<_> = (1..=clock_count as u64).map(TestClock::new).collect();
    let mut usage = Usage::<TestClock>::default();
    // The vector clock of each operation: `comes_after[a][seq][b]` is the last operation of clock `b` that precedes
    // operation `seq` of clock `a`.
    let mut comes_after = vec![vec![vec![0_u64; clock_count]]; clock_count];
    // How far each clock has really run. If an operation has finished, so has everything that precedes it.
    let mut has_run = vec![0; clock_count];
    let join = |into: &mut [u64], other: &[u64]| {
        into.iter_mut().zip(other).for_each(|(ours, theirs)| *ours = (*ours).max(*theirs));
    };
    let mut past: Vec<(usize, u64, Range<usize>, bool)> = Vec::new();
    let mut renewed = 0;
    let mut indexed = 0;
    for step in steps {
        let (clock, range, write) = match (step, past.last()) {
            (Step::Use(clock, range, write), _) => (clock, range, write),
            (Step::Repeat, Some((clock, _, range, write))) => (*clock, range.clone(), *write),
            (Step::Repeat, None) => continue,
            (Step::Finish(clock, pick), _) => {
                let seq = pick % comes_after[clock].len();
                clocks[clock].1.set(clocks[clock].1.get().max(seq as u64));
                join(&mut has_run, &comes_after[clock][seq]);
                continue;
            }
            (Step::Reuse(split), _) => {
                if let Some(end) = split {
                    let part = usage.extract(0..end);
                    usage.absorb(&part);
                }
                usage.reset_for_reuse();
                continue;
            }
        };
        let mut after = comes_after[clock].last().unwrap().clone();
        let seq = after[clock] + 1;
        if usage.renew(clocks[clock].0, seq, &range, write) {
            renewed += 1;
        } else {
            for (id, seq) in waits(&usage, range.clone(), write) {
                join(&mut after, &comes_after[id as usize - 1][seq as usize]);
            }
            let follows = |it: &Use<TestClock>| after[it.clock.0 as usize - 1] >= it.seq;
            usage.record(&clocks[clock], seq, range.clone(), write, follows);
        }
        join(&mut after, &has_run);
        for (other, seq, earlier, wrote) in &past {
            let overlaps = earlier.start < range.end && range.start < earlier.end;
            assert!(!(overlaps && (write || *wrote)) || after[*other] >= *seq);
        }
        after[clock] = seq;
        comes_after[clock].push(after);
        past.push((clock, seq, range, write));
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
