//! Loading and saving valid safetensors models. The `safetensors` crate's own reader and writer are the reference.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use gpu_runtime::safetensors::{Dtype, Model, Saver, Tensor, TensorView};
use gpu_runtime::{Error, ErrorKind, Stream};
use gpu_tests::{Case, Target, cases};
use half::bf16;
use safetensors::Dtype as Theirs;

use crate::{MIB, noise, refused};

pub const CASES: &[Case] = cases![
    every_dtype_and_shape_is_loaded_and_saved_bit_for_bit,
    tensors_load_at_any_alignment_and_are_typed,
    chosen_tensors_and_rows_are_loaded,
    a_folder_or_an_index_is_loaded,
    progress_rises_to_the_total,
    tensors_load_into_and_save_from_memory_that_the_user_provides,
    an_error_from_the_progress_callback_cancels,
    a_save_replaces_the_file_and_keeps_its_permissions,
    a_bad_save_is_refused_and_leaves_nothing,
];

/// The bytes of a file with the given header.
pub fn file_of(json: &str, data: &[u8]) -> Vec<u8> {
    [&(json.len() as u64).to_le_bytes(), json.as_bytes(), data].concat()
}

/// Writes one-dimensional tensors of bytes.
pub fn write_tensors(path: &Path, tensors: &[(&str, &[u8])]) {
    let view = |bytes| {
        safetensors::tensor::TensorView::new(Theirs::U8, vec![<[u8]>::len(bytes)], bytes).unwrap()
    };
    let views = tensors.iter().map(|&(name, bytes)| (name, view(bytes)));
    fs::write(path, safetensors::serialize(views, None).unwrap()).unwrap();
}

fn contents(stream: &Stream, tensors: &BTreeMap<String, Tensor>) -> Vec<(String, Vec<u8>)> {
    tensors
        .iter()
        .map(|(name, tensor)| (name.clone(), stream.download(&tensor.as_bytes()).unwrap()))
        .collect()
}

fn every_dtype_and_shape_is_loaded_and_saved_bit_for_bit(target: &Target) {
    use Theirs::*;
    let dtypes = [
        BOOL,
        F4,
        F6_E2M3,
        F6_E3M2,
        U8,
        I8,
        F8_E5M2,
        F8_E4M3,
        F8_E8M0,
        F8_E4M3FNUZ,
        F8_E5M2FNUZ,
        I16,
        U16,
        F16,
        BF16,
        I32,
        U32,
        F32,
        C64,
        F64,
        I64,
        U64,
    ];
    let shapes = dtypes.map(|dtype| (dtype, vec![3, 4])).into_iter();
    let shapes = shapes.chain([
        (F64, vec![]),
        (F32, vec![0]),
        (U8, vec![5, 0, 2]),
        (BF16, vec![3, MIB + 1]),
    ]);
    let data = noise(7 * MIB, 1);
    let mut expected = BTreeMap::new();
    for (index, (dtype, shape)) in shapes.enumerate() {
        let bytes = &data[index..][..shape.iter().product::<usize>() * dtype.bitsize() / 8];
        let view = safetensors::tensor::TensorView::new(dtype, shape, bytes).unwrap();
        expected.insert(format!("größe \"{index}\"\n"), view);
    }
    let original =
        safetensors::serialize(&expected, Some([("step".into(), "7".into())].into())).unwrap();
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("my model.bin");
    fs::write(&path, &original).unwrap();

    let stream = target.open().stream();
    let model = Model::open(&path).unwrap();
    let tensors = model.load(&stream).unwrap();
    assert!(tensors.keys().eq(expected.keys()) && model.tensors().keys().eq(expected.keys()));
    for (name, tensor) in &tensors {
        let info = &model.tensors()[name];
        let view = &expected[name];
        assert_eq!(
            (tensor.dtype().to_string(), tensor.shape()),
            (view.dtype().to_string(), view.shape())
        );
        assert_eq!(
            (info.dtype(), info.shape(), info.bytes()),
            (tensor.dtype(), view.shape(), view.data().len())
        );
        assert!(stream.download(&tensor.as_bytes()).unwrap() == view.data(), "{name}");
    }

    // On tmpfs a save goes through a mapping.
    for folder in [Ok(folder), tempfile::tempdir_in("/dev/shm")].into_iter().flatten() {
        let path = folder.path().join("saved");
        Saver::new()
            .tensors(&tensors)
            .metadata(model.metadata())
            .sync(false)
            .save(&stream, &path)
            .unwrap();
        assert!(fs::read(&path).unwrap() == original);
        Saver::new().sync(false).save(&stream, &path).unwrap();
        assert!(
            safetensors::SafeTensors::deserialize(&fs::read(&path).unwrap()).unwrap().is_empty()
        );
        assert!(Model::open(&path).unwrap().load(&stream).unwrap().is_empty());
    }
}

fn tensors_load_at_any_alignment_and_are_typed(target: &Target) {
    let stream = target.open().stream();
    let file = tempfile::NamedTempFile::new().unwrap();
    let json = r#"{"z": {"data_offsets": [0, 1], "shape": [], "dtype": "U8"}, "__metadata__": null,
        "b": {"dtype": "BF16", "shape": [1], "data_offsets": [9, 11]},
        "a": {"dtype": "F64", "shape": [1, 1], "data_offsets": [1, 9]}}"#;
    let data = [&[7][..], &2.5_f64.to_le_bytes(), &bf16::from_f32(1.5).to_le_bytes()].concat();
    for padding in ["", " ", "  \n", &" ".repeat(4093)] {
        fs::write(&file, file_of(&format!("{json}{padding}"), &data)).unwrap();
        let mut tensors = Model::open(&file).unwrap().load(&stream).unwrap();
        assert_eq!(
            stream.download(&tensors["b"].as_view::<bf16>().unwrap()).unwrap(),
            [bf16::from_f32(1.5)]
        );
        refused(tensors["b"].as_view::<half::f16>(), ErrorKind::InvalidValue, &["BF16, not F16"]);
        let scalar = tensors.get_mut("z").unwrap();
        assert!(scalar.shape().is_empty());
        assert_eq!(stream.get(&scalar.as_view_mut::<u8>().unwrap(), 0).unwrap(), 7);
        let buffer = tensors.remove("a").unwrap().into_buffer::<f64>().unwrap();
        assert_eq!(stream.download(&buffer).unwrap(), [2.5]);
    }
    assert_eq!(stream.device().pool_stats().unwrap().used(), 0);
}

fn chosen_tensors_and_rows_are_loaded(target: &Target) {
    let stream = target.open().stream();
    let file = tempfile::NamedTempFile::new().unwrap();
    let json = r#"{"m": {"dtype": "U16", "shape": [5, 2], "data_offsets": [0, 20]},
        "n": {"dtype": "F4", "shape": [6, 3], "data_offsets": [20, 29]},
        "s": {"dtype": "U8", "shape": [], "data_offsets": [29, 30]},
        "e": {"dtype": "U8", "shape": [0, 9], "data_offsets": [30, 30]}}"#;
    let data: Vec<u8> = (0..30).collect();
    fs::write(&file, file_of(json, &data)).unwrap();
    let model = Model::open(&file).unwrap();
    let part = |name: &str, range: std::ops::Range<usize>| (name.to_owned(), data[range].to_vec());

    for (rank, rows, m, n) in [(0, 2, 0..8, 20..23), (1, 2, 8..16, 23..26), (2, 1, 16..20, 26..29)]
    {
        let tensors = model.loader().split_rows(rank, 3).load(&stream).unwrap();
        assert_eq!(
            contents(&stream, &tensors),
            [part("e", 0..0), part("m", m), part("n", n), part("s", 29..30)]
        );
        assert_eq!((tensors["m"].shape(), tensors["n"].shape()), (&[rows, 2][..], &[2, 3][..]));
    }
    let tensors =
        model.loader().only(["s"]).rows("m", 1..4).split_rows(7, 8).load(&stream).unwrap();
    assert_eq!(contents(&stream, &tensors), [part("m", 4..16), part("s", 29..30)]);
    assert_eq!(
        model.loader().only(["m"]).split_rows(7, 8).load(&stream).unwrap()["m"].shape(),
        [0, 2]
    );
    assert!(model.loader().only([""; 0]).load(&stream).unwrap().is_empty());

    let name = file.path().to_str().unwrap();
    let load = |loader: gpu_runtime::safetensors::Loader<'_>| loader.load(&stream);
    refused(load(model.loader().only(["x"])), ErrorKind::NotFound, &[name, "`x`"]);
    refused(load(model.loader().rows("x", 0..1)), ErrorKind::NotFound, &["`x`"]);
    refused(
        load(model.loader().rows("m", 2..6)),
        ErrorKind::OutOfBounds,
        &[name, "`m`", "2..6", "[5, 2]"],
    );
    refused(load(model.loader().rows("s", 0..1)), ErrorKind::OutOfBounds, &["`s`"]);
    refused(load(model.loader().rows("n", 1..2)), ErrorKind::Misaligned, &["`n`", "within a byte"]);
    refused(load(model.loader().split_rows(0, 0)), ErrorKind::InvalidValue, &["rank 0"]);
}

fn a_folder_or_an_index_is_loaded(target: &Target) {
    let stream = target.open().stream();
    let root = tempfile::tempdir().unwrap();
    let folder = root.path().join("snapshot");
    fs::create_dir(&folder).unwrap();
    let load = |path: &Path| contents(&stream, &Model::open(path).unwrap().load(&stream).unwrap());

    write_tensors(&folder.join("adapter.safetensors"), &[("only", &[9])]);
    fs::write(folder.join("._adapter.safetensors"), "left by macOS").unwrap();
    assert_eq!(load(&folder), [("only".into(), vec![9])]);

    // The index decides between two tensors of one name, and need not list them all.
    write_tensors(
        &folder.join("model-00001-of-00002.safetensors"),
        &[("a", &[1]), ("b", &[0]), ("c", &[4])],
    );
    let second = folder.join("model-00002-of-00002.safetensors");
    write_tensors(&second, &[("b", &[2, 3])]);
    // Hugging Face's cache links each file to one outside the folder.
    #[cfg(unix)]
    {
        fs::rename(&second, root.path().join("blob")).unwrap();
        std::os::unix::fs::symlink("../blob", &second).unwrap();
    }
    let json = "{\r\n\"metadata\": {\"total_size\": 3},\r\n\"weight_map\": {\"a\": \"./model-00001-of-00002.safetensors\", \
        \"b\": \"model-00002-of-00002.safetensors\"}}\r\n";
    for (name, mark) in
        [("unet.safetensors.index.fp16.json", ""), ("model.safetensors.index.json", "\u{feff}")]
    {
        fs::write(folder.join(name), format!("{mark}{json}")).unwrap();
        for path in [&folder, &folder.join(name)] {
            assert_eq!(
                load(path),
                [("a".into(), vec![1]), ("b".into(), vec![2, 3]), ("c".into(), vec![4])]
            );
        }
    }
}

fn progress_rises_to_the_total(target: &Target) {
    let stream = target.open().stream();
    let folder = tempfile::tempdir().unwrap();
    let data = noise(9 * MIB, 2);
    write_tensors(&folder.path().join("1"), &[("a", &data)]);
    write_tensors(&folder.path().join("2"), &[("b", &data[..5])]);
    let index = folder.path().join("index.json");
    fs::write(&index, r#"{"weight_map": {"a": "1", "b": "2"}}"#).unwrap();

    let mut loading = Vec::new();
    let mut saving = Vec::new();
    let model = Model::open(&index).unwrap();
    let tensors = model
        .loader()
        .on_progress(|done, total| loading.push((done, total)))
        .load(&stream)
        .unwrap();
    let saver =
        Saver::new().tensors(&tensors).on_progress(|done, total| saving.push((done, total)));
    saver.sync(false).save(&stream, folder.path().join("saved")).unwrap();
    let total = data.len() as u64 + 5;
    for calls in [loading, saving] {
        assert!(calls.is_sorted() && calls.iter().all(|call| call.1 == total), "{calls:?}");
        assert_eq!((calls[0].0, calls[calls.len() - 1].0), (0, total));
        assert!(calls.len() > 4, "{calls:?}");
    }
}

fn tensors_load_into_and_save_from_memory_that_the_user_provides(target: &Target) {
    let stream = target.open().stream();
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("model");
    let data = noise(17 * MIB + 3, 3);
    write_tensors(&path, &[("a", &data), ("b", &data[1..6])]);
    let model = Model::open(&path).unwrap();
    assert_eq!(model.tensors()["b"].offset() + 5, fs::metadata(&path).unwrap().len());

    let mut a = vec![0; data.len()];
    let mut b = [0; 5];
    model.loader().load_into_host([("b", &mut b[..]), ("a", &mut a[..])]).unwrap();
    assert!(a == data && b == data[1..6]);

    let mut buffer = stream.zeros::<u8>(5).unwrap();
    let mut load = |only: &[&str], len| {
        let loader = model.loader().only(only.iter().copied());
        loader.load_into(&stream, [("b", buffer.slice_mut(..len).unwrap())])
    };
    refused(load(&["a", "b"], 5), ErrorKind::NotFound, &["`a`", "no destination"]);
    refused(load(&[], 5), ErrorKind::NotFound, &["`b`", "not among"]);
    refused(load(&["b"], 4), ErrorKind::LengthMismatch, &["`b`", "5 bytes"]);
    load(&["b"], 5).unwrap();

    let dtype = "U8".parse().unwrap();
    let on_host = |bytes| TensorView::from_host_bytes(bytes, dtype, [<[u8]>::len(bytes)]).unwrap();
    let saver = |b| Saver::new().tensor("a", on_host(&a)).tensor("b", b).sync(false);
    let on_device = TensorView::new(&buffer, [5]).unwrap();
    let [mixed, from_host] = ["mixed", "host"].map(|name| folder.path().join(name));
    saver(on_device.clone()).save(&stream, &mixed).unwrap();
    refused(saver(on_device).save_from_host(&from_host), ErrorKind::WrongDevice, &["`b`"]);
    saver(on_host(&b)).save_from_host(&from_host).unwrap();
    assert!([mixed, from_host].iter().all(|it| fs::read(it).unwrap() == fs::read(&path).unwrap()));
}

fn an_error_from_the_progress_callback_cancels(target: &Target) {
    let stream = target.open().stream();
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("model");
    let mut data = noise(9 * MIB, 4);
    write_tensors(&path, &[("a", &data)]);
    let model = Model::open(&path).unwrap();
    let cancel = |done, _| match done {
        0 => Ok(()),
        _ => Err(Error::new(ErrorKind::Foreign, "enough")),
    };
    let loader = || model.loader().try_on_progress(cancel);
    refused(loader().load(&stream), ErrorKind::Foreign, &["enough"]);
    assert_eq!(stream.device().pool_stats().unwrap().used(), 0);
    refused(loader().load_into_host([("a", &mut data[..])]), ErrorKind::Foreign, &["enough"]);

    let tensors = model.load(&stream).unwrap();
    assert!(stream.download(&tensors["a"].as_bytes()).unwrap() == data);
    let old = fs::read(&path).unwrap();
    let on_host = TensorView::from_host_bytes(&data, Dtype::U8, [data.len()]).unwrap();
    for tensor in [on_host, (&tensors["a"]).into()] {
        let saver = Saver::new().tensor("other", tensor).try_on_progress(cancel);
        refused(saver.save(&stream, &path), ErrorKind::Foreign, &["enough"]);
    }
    assert!(fs::read(&path).unwrap() == old);
}

fn a_save_replaces_the_file_and_keeps_its_permissions(target: &Target) {
    let stream = target.open().stream();
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("model.safetensors");
    let save = |value: f32| {
        let buffer = stream.upload(&[value]).unwrap();
        Saver::new()
            .tensor("x", TensorView::new(&buffer, []).unwrap())
            .save(&stream, &path)
            .unwrap();
    };
    let value = |model: &Model| {
        stream.get(&model.load(&stream).unwrap()["x"].as_view::<f32>().unwrap(), 0).unwrap()
    };
    save(1.0);
    let plain = folder.path().join("plain");
    fs::write(&plain, []).unwrap();
    let permissions = |path| fs::metadata(path).unwrap().permissions();
    assert_eq!(permissions(&path), permissions(&plain), "a new file has the usual permissions");

    #[cfg(unix)]
    fs::set_permissions(&path, std::os::unix::fs::PermissionsExt::from_mode(0o640)).unwrap();
    let before = permissions(&path);
    let old = Model::open(&path).unwrap();
    save(2.0);
    assert_eq!((value(&old), value(&Model::open(&path).unwrap())), (1.0, 2.0));
    assert_eq!(permissions(&path), before);
}

fn a_bad_save_is_refused_and_leaves_nothing(target: &Target) {
    let stream = target.open().stream();
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("model.safetensors");
    let buffer = stream.zeros::<u32>(6).unwrap();
    refused(
        TensorView::new(&buffer, [2, 2]),
        ErrorKind::LengthMismatch,
        &["24 bytes", "U32", "[2, 2]"],
    );
    refused(TensorView::new(&buffer, [usize::MAX, 2]), ErrorKind::LengthMismatch, &[]);
    refused(
        TensorView::from_bytes(buffer.cast().unwrap(), Dtype::F4, [47]),
        ErrorKind::LengthMismatch,
        &["F4"],
    );

    let view = TensorView::new(&buffer, [6]).unwrap();
    let saver = |name| Saver::new().tensor("x", view.clone()).tensor(name, view.clone());
    for name in ["x", "__metadata__"] {
        refused(
            saver(name).save(&stream, &path),
            ErrorKind::InvalidValue,
            &["model.safetensors", name],
        );
    }
    refused(saver("y").save(&target.open().stream(), &path), ErrorKind::WrongDevice, &[]);
    refused(
        saver("y").save(&stream, folder.path()),
        ErrorKind::InvalidValue,
        &["not a regular file"],
    );
    refused(
        saver("y").save(&stream, folder.path().join("absent/x")),
        ErrorKind::Io,
        &["absent/x", "No such file"],
    );
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 0);
}
