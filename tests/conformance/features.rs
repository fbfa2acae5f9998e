//! The optional features: ndarray, half, DLPack and tracing.

use std::sync::{Arc, Mutex};

use gpu_runtime::dlpack::{self, Tensor};
use gpu_runtime::{ElementType, ErrorKind, Grid, MemoryKind};
use gpu_tests::{Case, Target, cases};
use half::{bf16, f16};
use ndarray::{Array, Array4, s};
use tracing::span::{Attributes, Id, Record};

use crate::refused;

// Offsets of fields in a `DLManagedTensorVersioned`, in 64-bit words.
const VERSION: usize = 0;
const DEVICE: usize = 5;
const STRIDES: usize = 8;

#[derive(Clone, Default)]
struct Spans(Arc<Mutex<Vec<String>>>);

impl tracing::Subscriber for Spans {
    fn new_span(&self, span: &Attributes<'_>) -> Id {
        self.0.lock().unwrap().push(format!("{} {}", span.metadata().name(), span.values()));
        Id::from_u64(1)
    }
    fn enabled(&self, _: &tracing::Metadata<'_>) -> bool {
        true
    }
    fn record(&self, _: &Id, _: &Record<'_>) {}
    fn record_follows_from(&self, _: &Id, _: &Id) {}
    fn event(&self, _: &tracing::Event<'_>) {}
    fn enter(&self, _: &Id) {}
    fn exit(&self, _: &Id) {}
}

pub const CASES: &[Case] = cases![
    arrays_of_any_strides_go_both_ways_in_row_major_order,
    a_strided_array_reaches_the_driver_as_rows,
    halves_are_elements_and_arguments,
    a_tensor_is_shared_in_place_and_given_back_once,
    an_unfit_tensor_is_refused_and_kept,
    a_tensor_of_any_element_type_keeps_its_owner,
    operations_are_spans,
];

fn arrays_of_any_strides_go_both_ways_in_row_major_order(target: &Target) {
    let stream = target.open().stream();
    let whole = Array::from_iter(1..=840u32).into_shape_with_order((4, 5, 6, 7)).unwrap();
    let cuts = [
        s![.., .., .., ..],
        s![1..3, .., .., 2..5],
        s![.., ..;2, .., ..],
        s![1..2, 2..3, .., ..;3],
        s![..;2, ..;2, ..;2, ..;2],
        s![.., ..;-1, .., ..],
        s![.., 0..0, .., ..],
        s![3..4, 1..4, 2..3, 6..7],
        s![1..2, 1..4, 1..3, 1..4],
    ];
    for cut in cuts {
        for view in [whole.slice(cut), whole.slice(cut).reversed_axes()] {
            assert_eq!(
                stream.download_array(&stream.upload_array(view).unwrap(), view.raw_dim()).unwrap(),
                view,
                "{cut:?}"
            );
        }
        let [mut back, mut expected] = [(); 2].map(|()| Array4::zeros(whole.raw_dim()));
        expected.slice_mut(cut).assign(&whole.slice(cut));
        stream
            .copy_to_array(back.slice_mut(cut), &stream.upload_array(whole.slice(cut)).unwrap())
            .unwrap();
        assert_eq!(back, expected);
    }
    let mut buffer =
        stream.upload_array(ndarray::arr1(&[1u32, 2]).broadcast((2, 2)).unwrap()).unwrap();
    assert_eq!(stream.download(&buffer).unwrap(), [1, 2, 1, 2]);
    refused(stream.download_array(&buffer, (3, 2)), ErrorKind::LengthMismatch, &["[3, 2]"]);
    refused(stream.copy_from_array(&mut buffer, whole.view()), ErrorKind::LengthMismatch, &["840"]);
}

fn a_strided_array_reaches_the_driver_as_rows(target: &Target) {
    struct Rows(Arc<Mutex<usize>>);
    // SAFETY: every copy is passed to the default copier.
    unsafe impl gpu_core::Copier for Rows {
        unsafe fn copy(
            &self,
            it: &gpu_core::Transfer<'_>,
            default: &dyn Fn(&gpu_core::Transfer<'_>) -> gpu_core::Result<()>,
        ) -> gpu_core::Result<()> {
            *self.0.lock().unwrap() = it.rows().rows;
            default(it)
        }
    }
    let rows = Arc::new(Mutex::new(0));
    let stream = target.builder().copier(Rows(rows.clone())).open().unwrap().stream();
    stream.upload_array(Array::<u8, _>::ones((40, 50)).slice(s![.., 5..9])).unwrap();
    assert_eq!(*rows.lock().unwrap(), 40);
}

fn halves_are_elements_and_arguments(target: &Target) {
    let device = target.open();
    let source = "KERNEL void k(GLOBAL u16* x, u16 y, GLOBAL const u16* z) { x[0] ^= 0x8000; x[1] = y; x[2] = z[0]; }";
    let stream = device.stream();
    let kernel = device.compile(source).unwrap().kernel("k").unwrap();
    let mut x = stream.upload(&[f16::ONE; 3]).unwrap();
    let z = stream.upload(&[bf16::ZERO]).unwrap();
    // SAFETY: one item touches those elements.
    unsafe { stream.launch(&kernel, Grid::new([1], [1]), (&mut x, f16::PI, &z)) }.unwrap();
    assert_eq!(stream.download(&x).unwrap(), [f16::NEG_ONE, f16::PI, f16::ZERO]);
}

fn a_tensor_is_shared_in_place_and_given_back_once(target: &Target) {
    let ours = target.open().stream();
    let theirs = target.open().stream();
    let mut buffer = ours.upload(&[1f32; 8]).unwrap();
    for legacy in [false, true] {
        let exported = buffer.slice_mut(2..).unwrap().to_dlpack_mut(&[2, 3]).unwrap();
        // SAFETY: the tensor is taken over once, and only `theirs` uses its memory.
        unsafe {
            let tensor = if legacy {
                Tensor::from_raw_legacy(exported.into_raw_legacy())
            } else {
                Tensor::from_raw(exported.into_raw())
            }
            .unwrap();
            assert_eq!((tensor.shape(), tensor.is_read_only()), (vec![2, 3], false));
            let mut imported = theirs.import_dlpack::<f32>(&tensor).unwrap();
            drop(tensor);
            theirs.set(&mut imported, usize::from(legacy), 9.0).unwrap();
            refused(ours.download(&buffer), ErrorKind::InUse, &[]);
        }
    }
    assert_eq!(ours.download(&buffer).unwrap(), [1.0, 1.0, 9.0, 9.0, 1.0, 1.0, 1.0, 1.0]);
    assert!(buffer.as_view().to_dlpack(&[8]).unwrap().is_read_only());
    let pinned = ours.alloc_shared::<bf16>(MemoryKind::Pinned, 1).unwrap();
    assert_eq!(
        format!("{:?}", pinned.as_view().to_dlpack(&[]).unwrap()),
        "Tensor([] of bf16 on cpu:0)"
    );
}

fn a_tensor_of_any_element_type_keeps_its_owner(target: &Target) {
    use ElementType::*;
    /// The offset of the `DLDataType`'s code, bits and lanes in a `DLManagedTensorVersioned`.
    const TYPE: usize = 52;
    let device = target.open();
    let buffer = device.stream().zeros::<u8>(32).unwrap();
    let lent = buffer.as_view().to_dlpack(&[32]).unwrap();
    let memory = lent.description().memory();
    let owner = Arc::new(());
    // SAFETY: `lent` outlives every tensor, two elements fit in its memory, and nothing uses that.
    let export = |element| unsafe {
        Tensor::from_memory(&device, memory, element, &[2], false, owner.clone())
    };
    for (element, code, bits) in [
        (Bool, 6, 8),
        (C64, 5, 64),
        (C128, 5, 128),
        (Bf16, 4, 16),
        (F8E4M3, 10, 8),
        (F8E5M2, 12, 8),
    ] {
        let raw = export(element).unwrap().into_raw();
        // SAFETY: the structure has that field, and is taken over once.
        let tensor = unsafe {
            assert_eq!(raw.byte_add(TYPE).cast::<[u8; 4]>().read(), [code, bits, 1, 0]);
            Tensor::from_raw(raw).unwrap()
        };
        let found = tensor.description();
        assert_eq!((found.element_type(), found.memory()), (Some(element), memory));
        assert_eq!((found.device(), Arc::strong_count(&owner)), (dlpack::device_of(&device), 2));
    }
    refused(export(Other(3)), ErrorKind::Unsupported, &["struct"]);
    assert_eq!(Arc::strong_count(&owner), 1);
}

fn an_unfit_tensor_is_refused_and_kept(target: &Target) {
    let stream = target.open().stream();
    let buffer = stream.zeros::<f32>(6).unwrap();
    refused(buffer.as_view().to_dlpack(&[4, 2]), ErrorKind::LengthMismatch, &["[4, 2]"]);
    let tensor = buffer.as_view().to_dlpack(&[2, 3]).unwrap();
    let transposed = [1i64, 2];
    // SAFETY: each edit leaves a valid structure, which is taken over once.
    unsafe {
        let edited = |word: usize, value: u64| {
            let raw = tensor.clone().into_raw();
            raw.cast::<u64>().add(word).write(value);
            raw
        };
        let import = |raw| stream.import_dlpack::<f32>(&Tensor::from_raw(raw)?);
        refused(stream.import_dlpack::<i32>(&tensor), ErrorKind::InvalidValue, &["f32", "i32"]);
        refused(import(edited(DEVICE, 7 << 32 | 2)), ErrorKind::WrongDevice, &["cuda:7"]);
        refused(
            import(edited(STRIDES, transposed.as_ptr() as u64)),
            ErrorKind::InvalidValue,
            &["contiguous"],
        );
        refused(import(std::ptr::null_mut()), ErrorKind::InvalidValue, &["null"]);
        let future = edited(VERSION, 2);
        refused(import(future), ErrorKind::Unsupported, &["DLPack 2.0"]);
        future.cast::<u64>().write(1);
        assert_eq!(import(future).unwrap().len(), 6);
    }
    drop((tensor, buffer));
    assert_eq!(stream.device().pool_stats().unwrap().used(), 0);
}

fn operations_are_spans(target: &Target) {
    let device = target.open();
    let spans = Spans::default();
    tracing::subscriber::with_default(spans.clone(), || {
        let _step = gpu_runtime::profile::range("step");
        let kernel =
            device.compile("KERNEL void nothing(u32 x) {}").unwrap().kernel("nothing").unwrap();
        device.stream().upload(&[0u32; 5]).unwrap();
        // SAFETY: the kernel does nothing.
        unsafe { device.stream().launch(&kernel, Grid::for_len(1), (0u32,)) }.unwrap();
    });
    let seen = spans.0.lock().unwrap().join("; ");
    for expected in
        ["step", "compile", "alloc {bytes: 20}", "copy {bytes: 20}", "launch {kernel: \"nothing\"}"]
    {
        assert!(seen.contains(expected), "{seen}");
    }
}
