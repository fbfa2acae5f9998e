//! Arrays of more than 2^32 elements. Their elements are single bytes, so that they fit in 16 GiB.

use gpu_algorithms::{Algorithms, Operator, Predicate};
use gpu_runtime::{DeviceKind, Result};
use gpu_tests::{Case, Skip, Target, cases};

pub const CASES: &[Case] = cases![every_algorithm_passes_four_billion_elements];

const LEN: usize = (1 << 32) + 70_001;

fn every_algorithm_passes_four_billion_elements(target: &Target) -> Result<(), Skip> {
    target.only_on_request()?;
    let device = target.open();
    let info = device.info();
    if info.kind() != DeviceKind::Gpu && std::env::var_os("GPU_RUNTIME_TEST_BILLIONS").is_none() {
        return Err(Skip("it takes minutes on a CPU; set GPU_RUNTIME_TEST_BILLIONS to run it"));
    }
    if info.total_memory() < 20 << 30 || info.max_allocation() < LEN as u64 || target.is_variant() {
        return Err(Skip("the device has too little memory, or is another target's"));
    }
    check(&device.stream()).unwrap();
    Ok(())
}

fn check(stream: &gpu_runtime::Stream) -> Result<()> {
    let mut x = stream.alloc::<u8>(LEN)?;
    let mut out = stream.alloc::<u8>(LEN)?;
    let tail = |it: &gpu_runtime::Buffer<u8>| stream.download(&it.slice(LEN - 100_000..)?);
    stream.fill(&mut x, 0)?;
    stream.fill_uniform(&mut x, 1..=250, 1)?;
    stream.set(&mut x, LEN - 9, 255)?;
    assert_eq!((stream.min(&x)?, stream.argmax(&x)?), (Some(1), Some(LEN - 9)));

    let mut counts = stream.alloc(256)?;
    stream.histogram(&mut counts.slice_mut(..1)?, &x, ..)?;
    assert_eq!(stream.get(&counts, 0)?, LEN as u64);
    stream.histogram(&mut counts, &x, ..)?;
    let counts = stream.download(&counts)?;
    assert!(counts[1..=250].iter().all(|&it| it.abs_diff(LEN as u64 / 250) < 30_000));
    let sum = counts.iter().zip(0..).map(|(count, value)| count * value).sum::<u64>() as u8;
    assert_eq!(stream.sum(&x)?, sum);

    stream.inclusive_sum(&mut out, &x)?;
    let (last, sums) = (tail(&x)?, tail(&out)?);
    assert_eq!(sums.last(), Some(&sum));
    assert!(sums.windows(2).zip(&last[1..]).all(|(pair, &it)| pair[0].wrapping_add(it) == pair[1]));

    // Each element is a row of its own.
    stream.reduce_rows(&mut out, &x, 1, &Operator::min())?;
    assert!(tail(&out)? == last);
    stream.fill(&mut out, 0)?;
    stream.convert(&mut out.cast_mut::<i8>()?, &x)?;
    assert!(tail(&out)? == last);

    // SAFETY: the expression only compares its arguments.
    let other_than = unsafe { Predicate::new("x != argument") };
    assert_eq!(stream.select_if(&mut out, &x, &other_than.with_argument(255))?, LEN - 1);
    assert_eq!(
        stream.download(&out.slice(LEN - 10..LEN - 1)?)?,
        [&last[99_990..99_991], &last[99_992..]].concat()
    );

    stream.gather(&mut out.slice_mut(..1)?, &x, &stream.upload(&[LEN as u64 - 9])?)?;
    assert_eq!(stream.get(&out, 0)?, 255);
    stream.gather(&mut out, &stream.upload(&(0..=255).collect::<Vec<u8>>())?, &x)?;
    assert!(tail(&out)? == last);

    drop(out);
    stream.sort(&mut x)?;
    let (mut keys, mut lengths) = (stream.alloc(251)?, stream.alloc(251)?);
    assert_eq!(stream.run_lengths(&mut keys, &mut lengths, &x)?, 251);
    let runs = stream.download(&keys)?.into_iter().zip(stream.download(&lengths)?);
    assert!(runs.eq((0..=255).zip(counts).filter(|&(_, count)| count > 0)));
    Ok(())
}
