//! Safe traits that a user can implement. However they behave, memory stays safe and results stay right.

use std::cell::Cell;
use std::sync::Arc;

use bytemuck::{Pod, Zeroable};
use gpu_runtime::{AsView, AsViewMut, Buffer, ErrorKind, MemoryKind, Mirror, View, ViewMut};
use gpu_tests::{Case, Edited, Skip, Target, cases};

use crate::refused;

/// A local element type, which lets this crate implement the view traits for `Vec`.
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(transparent)]
struct Mine(u32);

type Write<'a> = &'a dyn Fn(&mut Vec<Mine>) -> gpu_runtime::Result<()>;

thread_local! {
    /// The view that `as_view` returns on its first call, and the one that it returns on later calls.
    static VIEWS: Cell<Option<[View<'static, Mine>; 2]>> = const { Cell::new(None) };
    static VIEW_MUT: Cell<Option<ViewMut<'static, Mine>>> = const { Cell::new(None) };
}

impl AsView<Mine> for Vec<Mine> {
    fn as_view(&self) -> View<'_, Mine> {
        let [now, later] = VIEWS.get().unwrap();
        VIEWS.set(Some([later; 2]));
        now
    }
}

impl AsViewMut<Mine> for Vec<Mine> {
    fn as_view_mut(&mut self) -> ViewMut<'_, Mine> {
        VIEW_MUT.take().expect("`as_view_mut` is called once")
    }
}

/// Calls `work` with a reference to `value` that claims to be static, and then drops the value.
fn with_static<T: 'static>(value: T, work: impl FnOnce(&'static mut T)) {
    let pointer = Box::into_raw(Box::new(value));
    // SAFETY: the tests keep the reference only in the thread-locals, which are cleared before the value is dropped.
    unsafe {
        work(&mut *pointer);
        VIEWS.set(None);
        VIEW_MUT.set(None);
        drop(Box::from_raw(pointer));
    }
}

#[derive(Debug, PartialEq, Mirror)]
struct Shrinking(Vec<u32>);

impl Clone for Shrinking {
    fn clone(&self) -> Self {
        Self(self.0[1..].to_vec())
    }
}

#[derive(Debug, Mirror)]
struct Holder(Arc<[Shrinking]>, Vec<u32>);

/// An iterator whose size hint is far too large.
struct Overstated<I>(I);

impl<I: Iterator> Iterator for Overstated<I> {
    type Item = I::Item;

    fn next(&mut self) -> Option<I::Item> {
        self.0.next()
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (usize::MAX, None)
    }
}

pub const CASES: &[Case] = cases![
    a_view_that_changes_is_asked_for_once,
    a_write_goes_only_to_the_exclusive_view,
    a_clone_that_changes_a_length_fails_a_mirrors_download,
    an_iterators_size_hint_is_only_a_hint,
    a_backend_wrapper_cannot_claim_more_than_its_device_has,
    a_backend_that_takes_anothers_name_is_no_peer_of_it,
];

fn a_view_that_changes_is_asked_for_once(target: &Target) {
    let stream = target.open().stream();
    with_static(stream.upload(&vec![Mine(7); 1 << 20]).unwrap(), |buffer| {
        let shrinking = || {
            VIEWS.set(Some([buffer.as_view(), buffer.slice(..1).unwrap()]));
            Vec::<Mine>::new()
        };
        let expected = vec![Mine(7); 1 << 20];
        assert!(pollster::block_on(stream.download_async(&shrinking())).unwrap() == expected);
        assert!(stream.download_array(&shrinking(), 1 << 20).unwrap().to_vec() == expected);
        let mut array = ndarray::Array2::from_elem((1024, 1024), Mine(0));
        stream.copy_to_array(array.view_mut().reversed_axes(), &shrinking()).unwrap();
        assert!(array.iter().eq(&expected));
    });
}

fn a_write_goes_only_to_the_exclusive_view(target: &Target) {
    let stream = target.open().stream();
    let source = stream.upload(&[Mine(1); 2]).unwrap();
    let writes: [Write<'_>; 6] = [
        &|dst| stream.fill(dst, Mine(1)),
        &|dst| stream.copy_within(dst, 1.., 0),
        &|dst| stream.copy_peer(dst, &source),
        &|dst| stream.copy_from_array(dst, ndarray::aview1(&[Mine(1); 2])),
        &|dst| {
            let mut builder = stream.new_graph();
            builder.fill(dst, Mine(1)).and_then(|()| stream.replay(&builder.build()?))
        },
        &|dst| {
            let mut builder = stream.new_graph();
            builder.copy(dst, &source).and_then(|()| stream.replay(&builder.build()?))
        },
    ];
    for write in writes {
        let mut pinned = stream.alloc_shared::<Mine>(MemoryKind::Pinned, 2).unwrap();
        pinned.write().unwrap()[1] = Mine(1);
        with_static(
            (pinned, stream.upload(&[Mine(0), Mine(1)]).unwrap()),
            |(pinned, exclusive)| {
                let guard = pinned.read().unwrap();
                let address = &raw const *exclusive;
                VIEWS.set(Some([pinned.as_view(); 2]));
                VIEW_MUT.set(Some(Buffer::as_view_mut(exclusive)));
                write(&mut Vec::new()).unwrap();
                // SAFETY: the call has finished with its view of the buffer.
                assert_eq!(stream.download(unsafe { &*address }).unwrap(), [Mine(1); 2]);
                assert_eq!(*guard, [Mine(0), Mine(1)]);
            },
        );
    }
}

fn a_clone_that_changes_a_length_fails_a_mirrors_download(target: &Target) -> Result<(), Skip> {
    let stream = target.open().stream();
    if !stream.device().info().has_addresses() {
        return Err(Skip("the device has no addresses"));
    }
    let mut holder = Holder([Shrinking(vec![1; 5])].into(), vec![2; 4]);
    let mirrored = stream.mirror(&holder).unwrap();
    let _other_owner = holder.0.clone();
    refused(stream.download_mirror(&mut holder, &mirrored), ErrorKind::LengthMismatch, &["clone"]);
    assert_eq!((&holder.0[..], &holder.1[..]), (&[Shrinking(vec![1; 5])][..], &[2; 4][..]));
    Ok(())
}

fn an_iterators_size_hint_is_only_a_hint(target: &Target) {
    let stream = target.open().stream();
    let mut buffer = stream.zeros::<u8>(2).unwrap();
    stream.upload_many(Overstated(buffer.chunks_mut(1).zip([&[1][..], &[2]]))).unwrap();
    assert_eq!(stream.download(&buffer).unwrap(), [1, 2]);
}

fn a_backend_wrapper_cannot_claim_more_than_its_device_has(target: &Target) {
    let truth = target.open().info().clone();
    let boastful = Edited::new(target.bare_backend(), |it| {
        (it.max_fill_pattern, it.argument_alignment) = (1 << 20, None);
        (it.has_managed_memory, it.maps_managed_memory) = (true, false);
    });
    let device = target.builder().backend(Arc::new(boastful)).open().unwrap();
    let claims = |it: &gpu_runtime::DeviceInfo| {
        (it.has_addresses(), it.has_memory_kind(MemoryKind::Managed), it.maps_managed_memory())
    };
    assert_eq!(claims(device.info()), claims(&truth));
    let value: [u32; 2048] = std::array::from_fn(|index| index as u32);
    let mut buffer = device.stream().alloc(3).unwrap();
    device.stream().fill(&mut buffer, value).unwrap();
    assert!(device.stream().download(&buffer).unwrap() == [value; 3]);
}

fn a_backend_that_takes_anothers_name_is_no_peer_of_it(target: &Target) {
    let renamed = Edited::new(target.bare_backend(), |_| {}).named("host");
    let theirs = gpu_runtime::Device::builder().backend(Arc::new(renamed)).open().unwrap().stream();
    let ours = gpu_runtime::Device::open("host").unwrap().stream();
    let mut copy = ours.zeros::<u32>(100_000).unwrap();
    ours.copy_peer(&mut copy, &theirs.upload(&vec![6; 100_000]).unwrap()).unwrap();
    assert!(ours.download(&copy).unwrap() == [6; 100_000]);
}
