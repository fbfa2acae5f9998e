//! Random programs that run on several threads, and are checked against a sequential model of each buffer.
//!
//! A buffer and its model change together under one lock, so the order of the calls is the model's order. The
//! device runs the work asynchronously, on streams that are picked at random.

mod modelled;

use std::fs::File;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard};

use fastrand::Rng;
use gpu_runtime::{
    Device, Grid, Kernel, Layout, MemoryKind, Mirror, Rect, RectMut, Result, Stream,
};

use self::modelled::{Modelled, Sort};
use crate::library::{allows_concurrent_libraries, library_copy};

const BUFFERS: usize = 24;
const SOURCE: &str = "
KERNEL void add(GLOBAL const u32* x, GLOBAL u32* y, u64 n) { GRID_LOOP(i, n) y[i] += x[i]; }
KERNEL void add_terms(GLOBAL const u32* term, u32 other, GLOBAL u32* y, u64 n) { GRID_LOOP(i, n) y[i] += *term + other; }
KERNEL void mirrored(Lists it, GLOBAL const u32* x) {
    GRID_LOOP(i, elements(it.lists)[1].len) elements(elements(it.lists)[1])[i] += x[i];
}";

/// The state that a program's threads share.
pub struct Program {
    device: Device,
    add: Kernel,
    add_terms: Kernel,
    mirrored: Kernel,
    buffers: Vec<Mutex<Modelled>>,
    /// Whether the program may call `mem::forget` on buffers, guards and futures, which leaks their memory.
    forgets: bool,
    operations: AtomicU64,
}

#[derive(Mirror)]
struct Lists {
    lists: Vec<Vec<u32>>,
}

impl Program {
    /// Creates a program whose buffers are on `device`.
    pub fn new(device: Device, forgets: bool) -> Result<Self> {
        let module = device.cached_module(SOURCE, || Lists::c_declaration() + SOURCE)?;
        let sorts =
            [Sort::Plain, Sort::Plain, Sort::Plain, Sort::Plain, Sort::Part, Sort::Growable];
        let buffers = sorts
            .into_iter()
            .cycle()
            .take(BUFFERS)
            .map(|sort| Modelled::new(&device.stream(), sort, 100, 0).map(Mutex::new))
            .collect::<Result<_>>()?;
        Ok(Self {
            add: module.kernel("add")?,
            add_terms: module.kernel("add_terms")?,
            mirrored: module.kernel("mirrored")?,
            device,
            buffers,
            forgets,
            operations: 0.into(),
        })
    }

    /// Runs `steps` operations on each of `threads` new threads, and then compares every buffer with its model.
    pub fn run(&self, seed: u64, threads: u64, steps: u64) -> Result<()> {
        std::thread::scope(|scope| {
            let spawn = |thread| {
                scope.spawn(move || self.run_thread(Rng::with_seed(seed * threads + thread), steps))
            };
            (0..threads)
                .map(spawn)
                .collect::<Vec<_>>()
                .into_iter()
                .try_for_each(|it| it.join().expect("a thread of the program panicked"))
        })?;
        for modelled in (0..BUFFERS).map(|index| self.modelled(index)) {
            assert!(
                self.device.stream().download(&modelled.storage.view())? == modelled.model,
                "seed {seed}"
            );
        }
        self.device.synchronize()?;
        self.device.take_error().map_or(Ok(()), Err)
    }

    /// Returns the number of operations that have run.
    pub fn operations(&self) -> u64 {
        self.operations.load(Relaxed)
    }

    fn modelled(&self, index: usize) -> MutexGuard<'_, Modelled> {
        self.buffers[index].lock().expect("another thread of the program panicked")
    }

    fn run_thread(&self, mut rng: Rng, steps: u64) -> Result<()> {
        let mut streams =
            [self.device.new_stream()?, self.device.new_stream()?, self.device.stream()];
        let file = tempfile::tempfile().expect("cannot create a temporary file");
        for _ in 0..steps {
            rng.shuffle(&mut streams);
            let low = rng.usize(..BUFFERS - 1);
            let mut pair = [self.modelled(low), self.modelled(rng.usize(low + 1..BUFFERS))];
            rng.shuffle(&mut pair);
            let [dst, src] = &mut pair;
            self.step(&mut rng, &mut streams, &file, dst, src)?;
        }
        self.operations.fetch_add(steps, Relaxed);
        Ok(())
    }

    fn step(
        &self,
        rng: &mut Rng,
        [stream, other, _]: &mut [Stream; 3],
        file: &File,
        dst: &mut Modelled,
        src: &Modelled,
    ) -> Result<()> {
        let len = rng.usize(1..=dst.model.len().min(src.model.len()));
        let value = rng.u32(..);
        let dst_sort = dst.storage.sort();
        let [to, from] = [dst.model.len(), src.model.len()]
            .map(|all| rng.usize(..=all - len))
            .map(|start| start..start + len);
        let input = src.storage.view().slice(from.clone())?;
        let given = &src.model[from];
        let mut output = dst.storage.view_mut().into_slice(to.clone())?;
        let wanted = &mut dst.model[to];
        match rng.u16(..1000) {
            0..150 => stream.fill(&mut output, value).map(|()| wanted.fill(value)),
            150..300 => stream.copy(&mut output, given).map(|()| wanted.copy_from_slice(given)),
            300..320 => {
                let offset = u64::from(value % 5000);
                stream.write_file(file, offset, &input)?;
                other.read_file(&mut output, file, offset).map(|()| wanted.copy_from_slice(given))
            }
            320..335 if allows_concurrent_libraries(&self.device) => {
                library_copy(stream, &mut output, &input).map(|()| wanted.copy_from_slice(given))
            }
            335..400 if dst_sort == Sort::Growable => {
                let len = if rng.u8(..32) == 0 {
                    rng.usize(1..=Modelled::CAPACITY)
                } else {
                    rng.usize(1..2000)
                };
                dst.resize(stream, len, value)
            }
            320..520 => stream.copy(&mut output, &input).map(|()| wanted.copy_from_slice(given)),
            520..620 => {
                wanted.iter_mut().zip(given).for_each(|(sum, term)| *sum = sum.wrapping_add(*term));
                // SAFETY: both views have that many elements.
                unsafe { stream.launch(&self.add, Grid::for_len(len), (input, output, len as u64)) }
            }
            620..690 => stream.download(&input).map(|back| assert!(back == given)),
            690..740 => {
                let (mut left, mut right) = output.split_at_mut(len / 2)?;
                wanted.fill(value);
                stream.fill(&mut left, value).and_then(|()| other.fill(&mut right, value))
            }
            740..770 => {
                let column = Layout::new([1, (len / 3).min(20)]).pitch(3);
                wanted
                    .iter_mut()
                    .zip(given)
                    .step_by(3)
                    .take((len / 3).min(20))
                    .for_each(|(to, from)| *to = *from);
                stream.copy_rect(RectMut::new(&mut output, column)?, Rect::new(&input, column)?)
            }
            770..860 => {
                let len =
                    if rng.u8(..) == 0 { rng.usize(200_000..400_000) } else { rng.usize(1..2000) };
                // A graph may outlive its buffer, and must then not write to another buffer's memory.
                let orphan = std::mem::replace(dst, Modelled::new(stream, dst_sort, len, value)?)
                    .into_graph();
                orphan.map_or(Ok(()), |graph| other.replay(&graph))
            }
            860..900 => dst.replay(stream, &self.add_terms, value),
            900..925 => {
                let mut pinned = stream.alloc_shared(MemoryKind::Pinned, len)?;
                stream.copy(&mut pinned, &input)?;
                wanted.copy_from_slice(given);
                match value % 4 {
                    0 => other
                        .update_on_host(&mut pinned, |all| all.reverse())
                        .map(|()| wanted.reverse())?,
                    1 if self.forgets && !self.device.info().maps_managed_memory() => {
                        std::mem::forget(pinned.read()?)
                    }
                    _ => {}
                }
                other.copy(&mut output, &pinned)
            }
            925..955 => match (stream.download_async(&input), value % 3) {
                (pending, 0) => pollster::block_on(pending).map(|back| assert!(back == given)),
                (pending, 1) if self.forgets => {
                    std::mem::forget(pending);
                    Ok(())
                }
                _ => Ok(()),
            },
            955..965 if self.device.info().has_addresses() => {
                let mut lists = Lists { lists: vec![vec![value], vec![0; len]] };
                let mut mirrored = stream.mirror(&lists)?;
                // SAFETY: the second list is as long as the view.
                unsafe {
                    other.launch(&self.mirrored, Grid::for_len(len), (&mut mirrored, input))
                }?;
                stream
                    .download_mirror(&mut lists, &mirrored)
                    .map(|()| assert!(lists.lists == [&[value], given]))
            }
            965..980 => other.wait(&stream.record()?),
            980..990 => self.device.new_stream().map(|fresh| *stream = fresh),
            990..995 if self.forgets => stream.upload(given).map(std::mem::forget),
            999 => self.device.trim_pool(),
            _ => stream.synchronize(),
        }
    }
}
