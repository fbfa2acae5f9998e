//! Deep copies, and a module's variables.

use std::sync::Arc;

use gpu_runtime::{Device, ErrorKind, Grid, Kernel, Mirror};
use gpu_tests::{Case, Skip, Stall, Target, cases, let_mistakes_show};

use crate::refused;

#[derive(Clone, Debug, PartialEq, Mirror)]
struct Pair(u8, i64);

#[derive(Clone, Debug, PartialEq, Mirror)]
struct Node {
    tag: u16,
    pairs: [Pair; 2],
    values: Box<[u32]>,
    shared: Arc<[u32]>,
    children: Vec<Node>,
}

#[derive(Clone, Copy, PartialEq, Mirror, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
struct Word(u32);

#[derive(PartialEq, Mirror)]
struct Casts {
    words: Arc<[u32]>,
    signed: Arc<[i32]>,
    wrapped: Arc<[Word]>,
    again: Arc<[i32]>,
    after: Vec<u32>,
}

const KERNELS: &str = "
KERNEL void by_value(Node root) {
    GRID_LOOP(i, root.values.len) elements(root.values)[i] += root.tag + root.pairs[1]._1;
}
KERNEL void deep(GLOBAL Node* root) {
    GLOBAL Node* leaf = elements(elements(root->children)[1].children);
    elements(leaf->values)[0] = 77;
    leaf->pairs[0]._0 = 5;
    elements(leaf->shared)[1] += 100;
    root->tag = elements(root->shared)[1];
    // The host must ignore these corrupted fields.
    leaf->values.len = 1000000;
    root->children.address = 0;
}";

fn tree(values: usize) -> Node {
    let shared: Arc<[u32]> = [1, 2].into();
    let node = |values: usize, children| Node {
        tag: 3,
        pairs: [Pair(1, -1), Pair(2, 4)],
        values: vec![10; values].into(),
        shared: shared.clone(),
        children,
    };
    node(values, vec![node(0, vec![]), node(2, vec![node(3, vec![])])])
}

fn setup(target: &Target) -> Result<(Device, [Kernel; 2]), Skip> {
    let device = target.open();
    if !device.info().has_addresses() {
        refused(device.stream().mirror(&tree(1)), ErrorKind::Unsupported, &["addresses"]);
        return Err(Skip("the device has no addresses"));
    }
    let module =
        device.compile([&Pair::c_declaration(), &Node::c_declaration(), KERNELS].concat()).unwrap();
    Ok((device, ["by_value", "deep"].map(|name| module.kernel(name).unwrap())))
}

pub const CASES: &[Case] = cases![
    a_struct_passed_by_value_reaches_its_slices,
    kernels_follow_pointers_and_sharing_survives_both_ways,
    a_value_of_another_outline_is_refused,
    all_that_a_mirror_reaches_is_ordered,
    a_modules_variables_are_written_and_read_by_name,
    storage_that_is_seen_as_several_types_comes_back_as_each,
];

fn a_struct_passed_by_value_reaches_its_slices(target: &Target) -> Result<(), Skip> {
    let (device, [by_value, _]) = setup(target)?;
    for len in [0, 5, 300_000] {
        let stream = device.stream();
        let mut value = tree(len);
        let mirrored = stream.mirror(&value).unwrap();
        // SAFETY: the kernel keeps within `values`.
        unsafe { stream.launch(&by_value, Grid::for_len(len), (&mirrored,)) }.unwrap();
        stream.download_mirror(&mut value, &mirrored).unwrap();
        assert!(value == Node { values: vec![17; len].into(), ..tree(len) });
    }
    Ok(())
}

fn kernels_follow_pointers_and_sharing_survives_both_ways(target: &Target) -> Result<(), Skip> {
    let (device, [_, deep]) = setup(target)?;
    let stream = device.stream();
    let mut value = tree(1);
    let outside = value.shared.clone();
    let mut mirrored = stream.mirror(&value).unwrap();
    // SAFETY: one item follows pointers that the tree has.
    unsafe { stream.launch(&deep, Grid::new([1], [1]), (&mut mirrored,)) }.unwrap();
    stream.download_mirror(&mut value, &mirrored).unwrap();
    let leaf = &value.children[1].children[0];
    assert_eq!(
        (value.tag, &*leaf.values, &leaf.pairs, &*leaf.shared),
        (102, &[77, 10, 10][..], &[Pair(5, -1), Pair(2, 4)], &[1, 102][..])
    );
    assert!(Arc::ptr_eq(&value.shared, &leaf.shared) && *outside == [1, 2]);
    Ok(())
}

fn a_value_of_another_outline_is_refused(target: &Target) -> Result<(), Skip> {
    let (device, _) = setup(target)?;
    let mirrored = device.stream().mirror(&tree(2)).unwrap();
    for mut other in [Node { tag: 9, ..tree(3) }, Node { tag: 9, shared: [1, 2].into(), ..tree(2) }]
    {
        refused(
            device.stream().download_mirror(&mut other, &mirrored),
            ErrorKind::LengthMismatch,
            &["mirrored"],
        );
        assert_eq!(other.tag, 9);
    }
    Ok(())
}

fn all_that_a_mirror_reaches_is_ordered(target: &Target) -> Result<(), Skip> {
    let (device, [by_value, _]) = setup(target)?;
    let stream = device.new_stream().unwrap();
    let mut value = tree(100);
    let mirrored = device.stream().mirror(&value).unwrap();
    let stall = Stall::new(&stream)?;
    // SAFETY: the kernel keeps within `values`.
    unsafe { stream.launch(&by_value, Grid::for_len(100), (&mirrored,)) }.unwrap();
    std::thread::scope(|scope| {
        scope.spawn(|| device.stream().download_mirror(&mut value, &mirrored).unwrap());
        let_mistakes_show();
        stall.release();
    });
    assert!(*value.values == [17; 100]);
    Ok(())
}

fn a_modules_variables_are_written_and_read_by_name(target: &Target) -> Result<(), Skip> {
    let device = target.open();
    let stream = device.stream();
    let other = device.new_stream().unwrap();
    // SAFETY: the modules have no initialisers to run, and the kernel touches only their variables.
    unsafe {
        if !device.info().has_globals() {
            refused(
                stream.write_global(&device.compile("").unwrap(), "x", &[1]),
                ErrorKind::Unsupported,
                &["variables"],
            );
            return Err(Skip("the host cannot reach a module's variables"));
        }
        let source = "
            UNIFORM u32 steps[2];
            VARIABLE u32 total = 5;
            KERNEL void add() { total += steps[0] * steps[1]; }";
        let module = device.compile(source).unwrap();
        let add = module.kernel("add").unwrap();
        let mut total = [0u32];
        for (steps, expected) in [([2u32, 3], 11), ([10, 10], 111)] {
            stream.write_global(&module, "steps", &steps).unwrap();
            other.launch(&add, Grid::new([1], [1]), ()).unwrap();
            stream.read_global(&module, "total", &mut total).unwrap();
            assert_eq!(total, [expected]);
        }
        refused(
            stream.write_global(&module, "steps", &[1u32]),
            ErrorKind::LengthMismatch,
            &["`steps` has 8 bytes"],
        );
        refused(stream.read_global(&module, "totl", &mut total), ErrorKind::NotFound, &["`totl`"]);
    }
    Ok(())
}

fn storage_that_is_seen_as_several_types_comes_back_as_each(target: &Target) -> Result<(), Skip> {
    let (device, _) = setup(target)?;
    for len in [3, 100_000] {
        let words: Arc<[u32]> = (0..len).collect();
        let cast = |words: &Arc<[u32]>| Casts {
            words: words.clone(),
            signed: bytemuck::cast_slice_arc(words.clone()),
            wrapped: bytemuck::cast_slice_arc(words.clone()),
            again: bytemuck::cast_slice_arc(words.clone()),
            after: vec![7, 8, 9],
        };
        let mut value = cast(&words);
        let mirrored = device.stream().mirror(&cast(&words)).unwrap();
        device.stream().download_mirror(&mut value, &mirrored).unwrap();
        assert!(value == cast(&words) && Arc::ptr_eq(&value.signed, &value.again));
    }
    Ok(())
}
