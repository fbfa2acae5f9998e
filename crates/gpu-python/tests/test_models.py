"""`gpu_runtime.torch`, against `safetensors.torch`."""

import errno
import inspect
import json
import pickle

import pytest
import safetensors.torch as reference
import torch
from conftest import open_or_skip
from safetensors import safe_open

import gpu_runtime
from gpu_runtime.torch import load_file, save_file

DTYPES = ["bool", "uint8", "int8", "uint16", "int16", "uint32", "int32", "uint64", "int64", "float16", "bfloat16"]
DTYPES += ["float32", "float64", "complex64", "float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz"]
DTYPES += ["float8_e8m0fnu", "float4_e2m1fn_x2"]


@pytest.fixture(params=["cpu", "cuda"])
def place(request):
    open_or_skip("host" if request.param == "cpu" else "cuda")
    return request.param


@pytest.fixture
def path(tmp_path):
    return tmp_path / "mödel 1.safetensors"


def model():
    def random_bytes(*shape, below=256):
        return torch.randint(0, below, shape, dtype=torch.uint8)

    tensors = {
        name: random_bytes(3, 40, below=2 if name == "bool" else 256).view(getattr(torch, name)) for name in DTYPES
    }
    others = {"scalar": torch.tensor(2.5), "empty": torch.zeros(0, 4), "one": torch.ones(1, 5)[:, 2]}
    return tensors | others | {"large": random_bytes((40 << 20) + 1), "größe.0": torch.ones(3, requires_grad=True)}


def contents(tensors):
    def as_bytes(tensor):
        return tensor.detach().cpu().as_strided((tensor.numel(),), (1,)).view(torch.uint8).numpy().tobytes()

    return [(name, it.dtype, it.shape, it.device, it.requires_grad, as_bytes(it)) for name, it in tensors.items()]


def test_the_signatures_start_like_safetensors():
    for ours, theirs in [(load_file, reference.load_file), (save_file, reference.save_file)]:
        ours, theirs = (
            [(it.name, it.default, it.kind) for it in inspect.signature(f).parameters.values()] for f in (ours, theirs)
        )
        assert ours[: len(theirs)] == theirs


def test_a_load_gives_what_safetensors_gives(place, path):
    reference.save_file(model(), path)
    expected = contents(reference.load_file(path, place))
    for device in [place, torch.device(place), *([0, "cuda:0"] if place == "cuda" else [])]:
        assert contents(load_file(str(path), device=device)) == expected


def test_a_save_writes_what_safetensors_writes(place, path):
    tensors = {name: it.to(place) if len(name) % 2 else it for name, it in model().items()}
    for metadata in (None, {"format": "pt"}):
        save_file(tensors, path, metadata)
        assert path.read_bytes() == reference.save(tensors, metadata)
    save_file({}, path, {"a": "1", "b": "2"}, sync=True)
    assert load_file(path, place) == {} and safe_open(path, "pt").metadata() == {"a": "1", "b": "2"}


def test_lazy_conjugates_are_saved_by_value(path):
    save_file({"z": torch.tensor([1 + 2j]).conj()}, path)
    assert load_file(path)["z"].item() == 1 - 2j


def test_loaded_tensors_are_independent_of_the_file_and_of_each_other(path):
    save_file({"a": torch.ones(3), "b": torch.ones(3)}, path)
    with torch.device("meta"):
        tensors = load_file(path)
    path.write_bytes(b"")
    tensors["a"].resize_(100).zero_()
    assert tensors["b"].tolist() == [1, 1, 1]


def test_a_sharded_folder_loads_as_one_model(place, tmp_path):
    for name in "ab":
        reference.save_file({name: torch.tensor([ord(name)])}, tmp_path / f"{name}.safetensors")
    index = {"weight_map": {name: f"{name}.safetensors" for name in "ab"}}
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps(index))
    assert {name: it.item() for name, it in load_file(tmp_path, place).items()} == {"a": 97, "b": 98}


def test_pytorchs_statistics_count_the_tensors_and_empty_cache_frees_them(cuda, path):
    save_file({"x": torch.ones(16 << 20)}, path)
    torch.cuda.empty_cache()
    allocated, reserved, ours = torch.cuda.memory_allocated(), torch.cuda.memory_reserved(), cuda.memory_allocated()
    tensors = load_file(path, "cuda")
    assert (torch.cuda.memory_allocated(), cuda.memory_allocated()) == (allocated + (64 << 20), ours)
    del tensors
    torch.cuda.empty_cache()
    assert (torch.cuda.memory_allocated(), torch.cuda.memory_reserved()) == (allocated, reserved)


def test_loads_and_saves_follow_a_stalled_stream(cuda, path):
    with torch.cuda.stream(torch.cuda.Stream()):
        x = torch.zeros(1 << 20, device="cuda")
        torch.cuda._sleep(500_000_000)
        save_file({"x": x.fill_(3)}, path)
        # The load gets this memory, which has a write queued.
        torch.cuda._sleep(500_000_000)
        x.fill_(4)
        del x
        loaded = load_file(path, "cuda")["x"]
    torch.cuda.synchronize()
    assert loaded.unique().tolist() == [3]


def test_a_missing_or_damaged_file(place, path):
    with pytest.raises(FileNotFoundError, match=path.name) as raised:
        load_file(path, place)
    copy = pickle.loads(pickle.dumps(raised.value))
    assert isinstance(copy, FileNotFoundError) and (copy.kind, copy.errno) == ("Io", errno.ENOENT)

    whole = reference.save({"x": torch.ones(100)})
    for damaged, cause in [(whole[:-1], "cut short"), (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS")]:
        path.write_bytes(damaged)
        with pytest.raises(gpu_runtime.Error, match=f"{path.name} is .*{cause}") as raised:
            load_file(path, place)
        assert raised.value.kind == "InvalidData"


TIED = torch.ones(4)


@pytest.mark.parametrize(
    ("tensors", "error", "text"),
    [
        ([TIED], ValueError, "must be a dict"),
        ({"x": [1]}, ValueError, "`x` is a list"),
        ({"x": torch.ones(2, 3).T}, ValueError, "`x` is not contiguous"),
        ({"x": TIED.to_sparse()}, ValueError, "`x` is sparse"),
        ({"x": TIED, "y": TIED[3:]}, RuntimeError, "`x` and `y` share memory"),
        ({"x": TIED.to("meta")}, RuntimeError, "`x` is on the meta device"),
        ({"x": TIED.to(torch.complex128)}, Exception, "`x` holds torch.complex128"),
    ],
)
def test_a_save_refuses_what_safetensors_refuses_and_keeps_the_old_file(path, tensors, error, text):
    path.write_bytes(b"old")
    with pytest.raises(error):
        reference.save(tensors)
    with pytest.raises(error, match=text):
        save_file(tensors, path)
    assert path.read_bytes() == b"old"
