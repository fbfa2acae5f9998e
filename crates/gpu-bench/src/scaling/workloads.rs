//! Workloads whose cost per operation could grow with the number of live objects. Each one checks its result.

use anyhow::{Result, ensure};
use gpu_runtime::{Device, ErrorKind, Stream};

use super::Meter;

pub struct Workload {
    /// Describes one operation.
    pub name: &'static str,
    /// The smaller number of operations.
    pub few: usize,
    /// The memory that each operation may add.
    pub bytes_each: usize,
    /// The threads that each operation may add. On the host backend, every stream with pending work has a thread.
    pub threads_each: usize,
    /// Whether it queues thousands of commands on a paused stream.
    pub needs_deep_queue: bool,
    pub run: fn(&mut Meter, usize) -> Result<()>,
}

const fn workload(
    name: &'static str,
    few: usize,
    bytes_each: usize,
    run: fn(&mut Meter, usize) -> Result<()>,
) -> Workload {
    Workload { name, few, bytes_each, threads_each: 0, needs_deep_queue: false, run }
}

pub const WORKLOADS: [Workload; 9] = [
    // The graph records this fill as 13 copies, and CUDA uses about 8 KiB for each node of a graph.
    workload("Record a fill of 4 MiB with a new 24-byte value", 10, 128 << 10, graph_of_fills),
    workload("Enqueue a fill without waiting", 2000, 0, fills),
    Workload {
        needs_deep_queue: true,
        ..workload("Await an event, newest first", 50, 1 << 10, events)
    },
    Workload {
        threads_each: 1,
        ..workload("Read one buffer from another stream", 100, 16 << 10, readers)
    },
    Workload {
        threads_each: 1,
        ..workload("Write another part of one buffer from another stream", 100, 16 << 10, writers)
    },
    workload("Make a stream and allocate on it", 100, 512 << 10, streams),
    workload("Lend another part of one buffer, and end the loan", 1000, 512, loans),
    Workload {
        needs_deep_queue: true,
        ..workload("Replay and drop a graph on a paused stream", 500, 2 << 10, graphs)
    },
    workload("Scan a word of a long source line in a cache lookup", 100, 0, embeds),
];

fn graph_of_fills(meter: &mut Meter, count: usize) -> Result<()> {
    let stream = meter.device.stream();
    let mut buffer = stream.zeros::<[f64; 3]>((4 << 20) / 24)?;
    stream.synchronize()?;
    let value = |step: usize| [step as f64, 0.1, 0.2];
    let graph = meter.measure(|| {
        let mut builder = stream.new_graph();
        (1..=count).try_for_each(|step| builder.fill(&mut buffer, value(step)))?;
        stream.synchronize()?;
        Ok(builder.build()?)
    })?;
    stream.replay(&graph)?;
    ensure!(
        stream.download(&buffer)?.iter().all(|element| *element == value(count)),
        "a fill wrote wrong data"
    );
    Ok(())
}

fn fills(meter: &mut Meter, count: usize) -> Result<()> {
    let stream = meter.device.stream();
    let mut buffer = stream.zeros::<u32>(16 << 10)?;
    stream.synchronize()?;
    meter.measure(|| {
        (1..=count as u32).try_for_each(|value| stream.fill(&mut buffer, value))?;
        Ok(stream.synchronize()?)
    })?;
    ensure!(
        stream.download(&buffer)?.iter().all(|&element| element as usize == count),
        "a fill wrote wrong data"
    );
    Ok(())
}

fn events(meter: &mut Meter, count: usize) -> Result<()> {
    let stream = meter.device.stream();
    let pause = stream.pause()?;
    let events = (0..count).map(|_| stream.record()).collect::<Result<Vec<_>, _>>()?;
    meter.measure(|| {
        let start = |event: &gpu_runtime::Event| {
            // Let the runtime's threads start waiting, as they would while an executor ran other tasks.
            std::thread::yield_now();
            event.into_future()
        };
        let futures: Vec<_> = events.iter().rev().map(start).collect();
        pause.resume()?;
        Ok(futures.into_iter().try_for_each(pollster::block_on)?)
    })?;
    ensure!(stream.is_idle()?, "a future was ready too soon");
    Ok(())
}

fn new_streams(device: &Device, count: usize) -> Result<Vec<Stream>> {
    Ok((0..count).map(|_| device.new_stream()).collect::<Result<_, _>>()?)
}

fn readers(meter: &mut Meter, count: usize) -> Result<()> {
    let shared = meter.device.stream();
    let streams = new_streams(&meter.device, count)?;
    let source = shared.upload(&[7_u32])?;
    let mut copies = (0..count).map(|_| shared.zeros(1)).collect::<Result<Vec<_>, _>>()?;
    meter.device.synchronize()?;
    meter.measure(|| {
        Ok(streams
            .iter()
            .zip(&mut copies)
            .try_for_each(|(stream, copy)| stream.copy(copy, &source))?)
    })?;
    for copy in &copies {
        ensure!(shared.get(copy, 0)? == 7, "a copy wrote wrong data");
    }
    Ok(())
}

fn writers(meter: &mut Meter, count: usize) -> Result<()> {
    let shared = meter.device.stream();
    let streams = new_streams(&meter.device, count)?;
    let mut buffer = shared.zeros::<u32>(count)?;
    meter.device.synchronize()?;
    meter.measure(|| {
        let mut parts = streams.iter().zip(buffer.chunks_mut(1)).zip(0..);
        Ok(parts.try_for_each(|((stream, mut part), value)| stream.fill(&mut part, value))?)
    })?;
    ensure!(shared.download(&buffer)?.into_iter().eq(0..count as u32), "a fill wrote wrong data");
    Ok(())
}

fn streams(meter: &mut Meter, count: usize) -> Result<()> {
    let device = meter.device.clone();
    let mut all = meter.measure(|| {
        let make =
            |_| device.new_stream().and_then(|stream| Ok((stream.alloc::<u8>(64 << 10)?, stream)));
        Ok((0..count).map(make).collect::<Result<Vec<_>, _>>()?)
    })?;
    let (buffer, stream) = &mut all[count - 1];
    stream.set(buffer, 0, 3)?;
    ensure!(stream.get(buffer, 0)? == 3, "the last stream does not work");
    Ok(())
}

fn loans(meter: &mut Meter, count: usize) -> Result<()> {
    let stream = meter.device.stream();
    let mut buffer = stream.zeros::<u32>(count)?;
    stream.synchronize()?;
    meter.measure(|| {
        let loans = buffer.chunks_mut(1).map(|mut part| part.lend_mut());
        let _loans = loans.collect::<Result<Vec<_>, _>>()?;
        let error = stream.set(&mut buffer, count / 2, 1).err();
        ensure!(
            error.is_some_and(|error| error.kind() == ErrorKind::InUse),
            "a write to a lent range was not rejected"
        );
        Ok(())
    })?;
    Ok(stream.fill(&mut buffer, 1)?)
}

fn graphs(meter: &mut Meter, count: usize) -> Result<()> {
    let stream = meter.device.stream();
    let mut buffer = stream.zeros::<u32>(1)?;
    let pause = stream.pause()?;
    meter.measure(|| {
        for value in 1..=count as u32 {
            let mut builder = stream.new_graph();
            builder.fill(&mut buffer, value)?;
            stream.replay(&builder.build()?)?;
        }
        Ok(())
    })?;
    pause.resume()?;
    ensure!(stream.get(&buffer, 0)? as usize == count, "a replay wrote wrong data");
    Ok(())
}

/// The kernel cache searches a source for `#embed` directives. This source has the word `count` times on one line.
fn embeds(meter: &mut Meter, count: usize) -> Result<()> {
    let device = meter.device.clone();
    let source = format!("KERNEL void k(u32 x) {{}} /* {} */", "embed ".repeat(count));
    device.compile(&source)?;
    ensure!(meter.measure(|| Ok(device.compile(&source)?))?.was_cached(), "the cache missed");
    Ok(())
}
