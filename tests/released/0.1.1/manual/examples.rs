//! The Rust examples of the README and the docs. Those that need a user's files are only compiled.

fn main() {
    readme_1::main().unwrap();
    guide_1::main().unwrap();
    guide_2::main().unwrap();
    kernels_1::main().unwrap();
    kernels_2::main().unwrap();
    kernel_headers_1::main().unwrap();
    memory_1::main().unwrap();
    memory_2::main().unwrap();
    memory_3::main().unwrap();
    graphs_1::main().unwrap();
    graphs_2::main().unwrap();
    files_1::main().unwrap();
    files_3::main().unwrap();
    algorithms_1::main().unwrap();
    algorithms_2::main().unwrap();
    interop_1::main().unwrap();
}

mod readme_1 {
    use gpu_runtime::{Device, Grid};

    const SAXPY: &str = "
    KERNEL void saxpy(float a, GLOBAL const float* x, GLOBAL float* y, u64 n) {
        GRID_LOOP(i, n) y[i] += a * x[i];
    }";

    pub fn main() -> gpu_runtime::Result<()> {
        let device = Device::open_default()?;
        let stream = device.stream();
        let x = stream.upload(&[1.0f32, 2.0, 3.0])?;
        let mut y = stream.zeros::<f32>(3)?;

        let saxpy = device.compile(SAXPY)?.kernel("saxpy")?;
        // SAFETY: the kernel touches only the first n elements of x and y.
        unsafe { stream.launch(&saxpy, Grid::for_len(3), (2.0f32, &x, &mut y, 3u64))? };

        assert_eq!(stream.download(&y)?, [2.0, 4.0, 6.0]);
        Ok(())
    }
}

mod guide_1 {
    pub fn main() -> gpu_runtime::Result<()> {
        let stream = gpu_runtime::Device::open_default()?.stream();
        let mut buffer = stream.upload(&[1u32, 2, 3, 4])?;

        let (mut left, right) = buffer.split_at_mut(2)?;
        stream.copy(&mut left, &right)?; // the order is (dst, src), and the types determine the direction
        stream.fill(&mut buffer.slice_mut(3..)?.cast_mut::<u8>()?, 0xff)?;

        let mut back = [0; 4];
        stream.copy(&mut back, &buffer)?;
        assert_eq!(back, [3, 4, 3, u32::MAX]);
        Ok(())
    }
}

mod guide_2 {
    pub fn main() -> gpu_runtime::Result<()> {
        let device = gpu_runtime::Device::open_default()?;
        let (writer, reader) = (device.new_stream()?, device.new_stream()?);
        let mut buffer = writer.alloc::<f32>(1000)?;

        let start = writer.record()?;
        writer.fill(&mut buffer, 1.0)?;
        let end = writer.record()?;
        assert_eq!(reader.download(&buffer)?, [1.0; 1000]); // ordered after the fill

        end.synchronize()?;
        println!("the fill took {:?}", end.elapsed_since(&start)?);
        Ok(())
    }
}

mod kernels_1 {
    use gpu_runtime::{Device, Grid};

    const SUM: &str = "
    KERNEL void sum(GLOBAL const u32* values, GLOBAL u32* total) {
        SHARED u32 partial[64];
        partial[local_id(0)] = values[global_id(0)];
        for (u32 step = 32; step > 0; step /= 2) {
            group_barrier();
            if (local_id(0) < step) partial[local_id(0)] += partial[local_id(0) + step];
        }
        if (local_id(0) == 0) atomic_add(total, partial[0]);
    }";

    pub fn main() -> gpu_runtime::Result<()> {
        let device = Device::open_default()?;
        let (stream, sum) = (device.stream(), device.compile(SUM)?.kernel("sum")?);
        let (values, mut total) = (stream.upload(&[3u32; 640])?, stream.zeros::<u32>(1)?);
        // SAFETY: `values` has an element for each of the 640 items, and each group has 64 items.
        unsafe { stream.launch(&sum, Grid::new([10], [64]), (&values, &mut total))? };
        assert_eq!(stream.download(&total)?, [1920]);
        Ok(())
    }
}

mod kernels_2 {
    use gpu_runtime::{Device, Source};

    pub fn main() -> gpu_runtime::Result<()> {
        let source = Source::new("#include \"step.h\"\nKERNEL void k(GLOBAL REAL* x) { x[0] += STEP; }")
            .define("REAL", "float")
            .header("step.h", "#define STEP 2")
            .contract_fma(false);
        Device::open_default()?.compile(source)?.kernel("k")?;
        Ok(())
    }
}

mod kernel_headers_1 {
    use gpu_runtime::{Device, Grid};

    const OFFSETS: &str = "
    #include <gpu/group.h>

    KERNEL void offsets(GLOBAL u32* lengths) {
        DECLARE_GROUP(group);
        lengths[local_id(0)] = group_exclusive_sum(group, lengths[local_id(0)]);
    }";

    pub fn main() -> gpu_runtime::Result<()> {
        let device = Device::open_default()?;
        let (stream, offsets) = (device.stream(), device.compile(OFFSETS)?.kernel("offsets")?);
        let mut lengths = stream.upload(&[3u32, 1, 4, 1])?;
        // SAFETY: `lengths` has an element for each of the four items.
        unsafe { stream.launch(&offsets, Grid::new([1], [4]), (&mut lengths,))? };
        assert_eq!(stream.download(&lengths)?, [0, 3, 4, 8]);
        Ok(())
    }
}

mod kernel_headers_2 {
    use gpu_runtime::{Device, Language, Source};

    pub fn main() -> gpu_runtime::Result<()> {
        let module = Device::open("cuda")?.compile(Source::from_file("unary.cu")?.language(Language::Cuda))?;
        println!("{:?}", module.kernel_names().collect::<Vec<_>>());
        Ok(())
    }
}

mod memory_1 {
    pub fn main() -> gpu_runtime::Result<()> {
        let stream = gpu_runtime::Device::open_default()?.stream();
        let mut cache = stream.alloc_growable::<f32>(1 << 24)?;
        cache.resize(2)?;
        stream.copy(&mut cache, &[1.0, 2.0])?;

        cache.resize(1 << 20)?; // the new elements are unspecified
        assert_eq!(stream.download(&cache.slice(..2)?)?, [1.0, 2.0]);
        Ok(())
    }
}

mod memory_2 {
    use gpu_runtime::{Device, MemoryKind};

    pub fn main() -> gpu_runtime::Result<()> {
        let stream = Device::open_default()?.stream();
        let mut pinned = stream.alloc_shared::<f32>(MemoryKind::Pinned, 1000)?;
        let mut buffer = stream.alloc::<f32>(1000)?;

        pinned.write()?.fill(1.0);
        stream.copy(&mut buffer, &pinned)?; // returns immediately
        pinned.write()?.fill(2.0); // waits for the copy
        assert_eq!(stream.get(&buffer, 0)?, 1.0);
        Ok(())
    }
}

mod memory_3 {
    use gpu_runtime::{Device, Layout, Rect, RectMut};

    pub fn main() -> gpu_runtime::Result<()> {
        let stream = Device::open_default()?.stream();
        let cube = stream.upload(&(0..27).collect::<Vec<u32>>())?;

        let face = Rect::new(&cube, Layout::new([3, 3, 3]))?.cuboid(2.., .., ..)?;
        let mut halo = [0; 9];
        stream.copy_rect(RectMut::new(&mut halo, Layout::new([1, 3, 3]))?, face)?;
        assert_eq!(halo, [2, 5, 8, 11, 14, 17, 20, 23, 26]);
        Ok(())
    }
}

mod graphs_1 {
    use gpu_runtime::{Device, Enqueue, Grid, GrowableBuffer, Result};

    const APPEND: &str = "KERNEL void append(GLOBAL u32* cache, u32 at) { cache[at] = at ? 2 * cache[at - 1] : 1; }";

    /// # Safety
    /// Whenever the work runs, `cache` has an element at `position`.
    unsafe fn step(target: &impl Enqueue, cache: &mut GrowableBuffer<u32>, position: u32) -> Result<()> {
        let append = target.device().cached_module(APPEND, || APPEND)?.kernel("append")?;
        unsafe { target.launch(&append, Grid::new([1], [1]), (cache, position)) }
    }

    pub fn main() -> Result<()> {
        let stream = Device::open_default()?.stream();
        let mut cache = stream.alloc_growable::<u32>(1 << 20)?;

        let builder = stream.new_graph();
        // SAFETY: the cache grows before each replay.
        unsafe { step(&builder, &mut cache, 0)? };
        let append = builder.last_launch().expect("a launch was recorded");
        let graph = builder.build()?;

        for position in 0..5u32 {
            cache.resize(position as usize + 1)?;
            // SAFETY: the cache now has an element at that position.
            unsafe { graph.update_argument(append, 1, position)? };
            stream.replay(&graph)?;
        }
        assert_eq!(stream.download(&cache)?, [1, 2, 4, 8, 16]);
        Ok(())
    }
}

mod graphs_2 {
    use gpu_runtime::{Buffer, Enqueue, Result};

    // Stand-ins for the library's handle and function.
    struct Handle;
    fn saxpy(_: &Handle, _stream: *mut std::ffi::c_void, _x: *mut f32, _y: *mut f32, _workspace: *mut u8) -> i32 { 0 }

    fn add(target: &impl Enqueue, x: &Buffer<f32>, y: &mut Buffer<f32>) -> Result<()> {
        let mut step = target.foreign_step();
        let handle = step.local(|| Ok(Handle))?;
        let x = step.read(x)?;
        let y = step.write(y)?;
        let workspace = step.scratch(4 << 20)?;
        step.submit(move |stream| match saxpy(&handle, stream, x.device_ptr(), y.device_ptr(), workspace.device_ptr()) {
            0 => Ok(()),
            status => Err(format!("saxpy returned {status}").into()),
        })
    }

    pub fn main() -> Result<()> {
        let stream = gpu_runtime::Device::open_default()?.stream();
        let x = stream.zeros::<f32>(8)?;
        let mut y = stream.zeros::<f32>(8)?;
        let builder = stream.new_graph();
        add(&builder, &x, &mut y)?;
        stream.replay(&builder.build()?)
    }
}

mod files_1 {
    use std::fs::File;

    use gpu_runtime::Device;

    pub fn main() -> Result<(), Box<dyn std::error::Error>> {
        let stream = Device::open_default()?.stream();
        let folder = tempfile::tempdir()?;
        let path = folder.path().join("state.bin");

        let state = stream.upload(&[1.0f32, 2.0, 3.0, 4.0])?;
        stream.write_file(&File::create(&path)?, 0, &state)?;

        let mut second_half = stream.alloc::<f32>(2)?;
        stream.read_file(&mut second_half, &File::open(&path)?, 8)?;
        assert_eq!(stream.download(&second_half)?, [3.0, 4.0]);
        Ok(())
    }
}

mod files_2 {
    use gpu_runtime::Device;
    use gpu_runtime::safetensors::Model;
    use half::bf16;

    pub fn main() -> gpu_runtime::Result<()> {
        let stream = Device::open_default()?.stream();
        let model = Model::open("models/llama")?;

        let tensors = model.load(&stream)?;
        let head = &tensors["lm_head.weight"];
        println!("{} {:?}, {:?}", head.dtype(), head.shape(), head.as_view::<bf16>()?);

        // The second of four processes loads its quarter of the rows of the attention's tensors.
        let names = model.tensors().keys().filter(|name| name.contains("self_attn"));
        let share = model.loader().only(names).split_rows(1, 4).load(&stream)?;
        println!("{} tensors", share.len());
        Ok(())
    }
}

mod files_3 {
    use gpu_runtime::Device;
    use gpu_runtime::safetensors::{Saver, TensorView};

    pub fn main() -> Result<(), Box<dyn std::error::Error>> {
        let stream = Device::open_default()?.stream();
        let folder = tempfile::tempdir()?;
        let weight = stream.zeros::<f32>(6)?;

        Saver::new()
            .tensor("weight", TensorView::new(&weight, [2, 3])?)
            .metadata([("format", "pt")])
            .save(&stream, folder.path().join("model.safetensors"))?;
        Ok(())
    }
}

mod algorithms_1 {
    use gpu_algorithms::{Algorithms, Operator};

    pub fn main() -> gpu_runtime::Result<()> {
        let stream = gpu_runtime::Device::open_default()?.stream();
        let mut shops = stream.upload(&[7u32, 3, 7, 3, 5])?;
        let mut sales = stream.upload(&[1.0f32, 2.0, 3.0, 4.0, 5.0])?;
        stream.sort_by_key(&mut shops, &mut sales)?;

        let mut distinct = stream.alloc(5)?;
        let mut totals = stream.alloc(5)?;
        let count = stream.reduce_by_key(&mut distinct, &mut totals, &shops, &sales, &Operator::sum())?;
        assert_eq!(stream.download(&totals.slice(..count)?)?, [6.0, 5.0, 4.0]);
        assert_eq!(stream.max(&totals.slice(..count)?)?, Some(6.0));
        Ok(())
    }
}

mod algorithms_2 {
    use gpu_algorithms::{Algorithms, Matrix};

    pub fn main() -> gpu_runtime::Result<()> {
        let stream = gpu_runtime::Device::open_default()?.stream();
        let x = stream.upload(&[1.0f32, 2.0, 3.0, 4.0, 5.0, 6.0])?;
        let weights = stream.upload(&[1.0f32, 0.0, 0.0, 1.0, 1.0, 1.0])?;
        let mut y = stream.alloc(4)?;
        let weights = Matrix::new(&weights, 2, 3).transposed();
        stream.gemm(Matrix::new(&mut y, 2, 2), Matrix::new(&x, 2, 3), weights, 1.0, 0.0)?;
        assert_eq!(stream.download(&y)?, [1.0, 6.0, 4.0, 15.0]);
        println!("{}", stream.gemm_library::<f32>());
        Ok(())
    }
}

mod interop_1 {
    // A stand-in for the library's function.
    fn saxpy(_stream: *mut std::ffi::c_void, _x: *mut f32, _y: *mut f32) -> i32 { 0 }

    pub fn main() -> gpu_runtime::Result<()> {
        let stream = gpu_runtime::Device::open_default()?.stream();
        let (x, mut y) = (stream.zeros::<f32>(8)?, stream.zeros::<f32>(8)?);
        stream.foreign().run(|call| {
            let (x, y) = (call.read(&x)?, call.write(&mut y)?);
            match saxpy(call.raw_stream(), x.device_ptr(), y.device_ptr()) {
                0 => Ok(()),
                status => Err(format!("saxpy returned {status}").into()),
            }
        })
    }
}
