import json
import zipfile

import pytest
import torch
from support.conversions import assert_items, converted, refused
from support.legacy_files import pt_chunk
from support.marks import SAVES_UINT16

from shardset.converters import convert, verify
from shardset.format import Store

CUBE = torch.arange(120, dtype=torch.float32).reshape(4, 5, 6)


def prompts(*tensors):
    return [{"activations": entry.reshape(-1, tensor.shape[-1])} for tensor in tensors for entry in tensor]


def repack(path, change=lambda name, data: data):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in members.items():
            archive.writestr(name, change(name, data))


@pytest.mark.parametrize("zipped", [True, False])
@pytest.mark.parametrize(
    "tensor",
    [
        CUBE,
        CUBE[:, 0],
        CUBE.reshape(2, 2, 5, 6).permute(0, 2, 1, 3),
        CUBE[1:, ::2, 3:],
        CUBE[:1].expand(3, 5, 6),
        CUBE[:, :0],
        torch.nn.Parameter(CUBE),
        *(CUBE.to(dtype) for dtype in (torch.bfloat16, torch.half, torch.float8_e4m3fn, torch.bool)),
        pytest.param(CUBE.to(torch.uint16), marks=SAVES_UINT16),
    ],
)
def test_an_item_is_a_prompt_in_rows_of_vectors(old, new, tensor, zipped):
    pt_chunk(old, tensor, _use_new_zipfile_serialization=zipped)
    store = converted(old, new, task_size=300, workers=1)
    assert_items(store, [{"activations": x.reshape(x.shape[:-1].numel(), x.shape[-1])} for x in tensor])
    assert [part.metadata for part in store.parts] == [{"shape": list(tensor.shape)}]


@pytest.mark.parametrize("zipped", [True, False])
@pytest.mark.parametrize("protocol", [3, 4, 5])
def test_other_pickle_protocols(old, new, protocol, zipped):
    pt_chunk(old, CUBE, pickle_protocol=protocol, _use_new_zipfile_serialization=zipped)
    assert_items(converted(old, new), prompts(CUBE))


def test_a_deflated_zip_of_cuda_storage(old, new):
    big = torch.rand(600, 2, 256)
    repack(pt_chunk(old, big), lambda name, data: data.replace(b"X\x03\0\0\0cpu", b"X\x06\0\0\0cuda:0"))
    assert_items(converted(old, new, task_size=1000), prompts(big))


def test_a_big_endian_file_is_refused(old, new):
    repack(pt_chunk(old, CUBE), lambda name, data: b"big" if name.endswith("byteorder") else data)
    refused(old, new, "big-endian")


def test_a_changed_value_fails_the_crc(old, new):
    path = pt_chunk(old, CUBE)
    path.write_bytes(path.read_bytes().replace(CUBE[3].numpy().tobytes(), bytes(120)))
    refused(old, new, "layers.1_0_3.pt: .*CRC differs", task_size=300, workers=1)


def test_a_vector_is_one_item(old, new):
    pt_chunk(old, CUBE[0, 0])
    assert_items(converted(old, new), [{"activations": CUBE[0, :1]}])


def test_blocks_with_a_common_prefix_are_never_mixed(old, new):
    blocks = {"layers.1": CUBE, "layers.10": CUBE + 1, "layers.10.28": CUBE + 2}
    for block, tensor in blocks.items():
        pt_chunk(old, tensor, block)
    convert(old, new)
    verify(new)
    for block, tensor in blocks.items():
        assert_items(Store(new / block), prompts(tensor))
    assert_items(converted(old, new.with_name("one"), select="layers.1"), prompts(CUBE))


def test_runs_merge_by_range_then_path_and_names_without_numbers_go_last(old, new):
    late, early = old / "2024-05-02 10:00:00", old / "2024-05-01 09:30:00"
    for number, (folder, first) in enumerate([(early, 2), (late, 2), (early, 10)]):
        pt_chunk(folder, CUBE + number, first=first)
    torch.save(CUBE + 3, early / "layers.1_extra.pt")
    (early / "metadata_2_5.json").write_text(json.dumps(["a"] * 4))
    report = convert(old, new)
    assert_items(Store(new), prompts(*(CUBE + number for number in range(4))))
    assert "Ranges repeat" in report.datasets[0].notes[0]
    assert list(Store(new).attachments) == ["2024-05-01 09:30:00/metadata_2_5.json"]


def test_a_single_number_is_a_counter_only_after_a_word_for_one(old, new):
    for name in ("chunk_1", "chunk_2", "layer_1", "layer_2"):
        torch.save(CUBE, old / f"{name}.pt")
    assert {each.name: each.items for each in convert(old, new).datasets} == {"chunk": 8, "layer_1": 4, "layer_2": 4}


def test_one_tensor_in_a_dict_keeps_the_rest_as_metadata(old, new):
    torch.save({"hidden": CUBE, "on": CUBE.device, "prompts": ["a"], "loss": torch.tensor(torch.nan)}, old / "a.pt")
    store = converted(old, new)
    assert_items(store, [{"hidden": entry} for entry in CUBE])
    values = {"on": "cpu", "prompts": ["a"], "loss": "NaN"}
    assert store.parts[0].metadata == {"values": values, "dtypes": {"values": {"loss": "float32[]"}}}


def test_tensors_that_line_up_are_fields(old, new):
    torch.save((CUBE, {"label": torch.arange(4)}), old / "a.pt")
    assert_items(converted(old, new), [{"0": CUBE[i], "1/label": i} for i in range(4)])


def test_tensors_that_do_not_line_up_name_the_option(old, new):
    torch.save({"x": CUBE, "mean": CUBE[0]}, old / "a.pt")
    refused(old, new, r"a.pt: .*'x': 4, 'mean': 5.* --fields")
    assert_items(converted(old, new, fields=["x"], rename={"x": "activations"}), prompts(CUBE))


def test_a_list_is_items(old, new):
    torch.save([CUBE[:1, :2], CUBE[2:]], old / "a.pt")
    assert_items(converted(old, new), [{"activations": x} for x in (CUBE[:1, :2], CUBE[2:])])


def test_only_a_chunk_becomes_rows_of_vectors(old, new):
    images = CUBE.reshape(2, 2, 5, 6)
    torch.save(images, old / "images.pt")
    assert_items(converted(old, new), [{"activations": image} for image in images])


def test_a_vector_of_integers_is_a_stream(old, new):
    torch.save(torch.tensor([5, 0, 6, 7, 0]), old / "train.pt")
    assert_items(converted(old, new, split_after=0), [{"sequence": [5, 0]}, {"sequence": [6, 7, 0]}])


def test_attributes_of_tensors_are_kept(old, new):
    tensor, parameter = CUBE.clone(), torch.nn.Parameter(CUBE)
    tensor.layer, parameter.role = 3, "key"
    pt_chunk(old, tensor)
    torch.save([{"x": tensor, "p": parameter}], old / "list.pt")
    convert(old, new)
    verify(new)
    assert Store(new / "layers.1").parts[0].metadata == {"shape": [4, 5, 6], "layer": 3}
    assert_items(Store(new / "list"), [{"x": CUBE, "x@layer": 3, "p": CUBE, "p@role": "key"}])


@pytest.mark.parametrize(
    ("ranges", "note"),
    [
        ([(0, 3), (4, 7)], None),
        ([(0, 4), (4, 8)], None),
        ([(0, 3), (8, 11)], "no file holds 4 to 7"),
        ([(4, 8), (12, 16)], "no file holds 0 to 3, 8 to 11"),
        ([(0, 3), (3, 6)], "several files hold 3 to 3"),
    ],
)
def test_gaps_and_overlaps_in_ranges_are_named(old, new, ranges, note):
    for first, last in ranges:
        pt_chunk(old, CUBE, first=first, last=last)
    notes = convert(old, new).datasets[0].notes
    assert notes == [] if note is None else note in notes[0]


@pytest.mark.parametrize("task_size", [None, 1000])
def test_mixed_floats_name_the_file_and_cast(old, new, task_size):
    pt_chunk(old, CUBE)
    pt_chunk(old, CUBE.half(), first=4)
    refused(old, new, r"layers.1_4_7.pt: .*float16.*float32.*--cast", task_size=task_size, workers=1)
    assert_items(converted(old, new, cast={"activations": "float32"}), prompts(CUBE, CUBE))


def test_content_is_recognised_under_another_suffix(old, new):
    torch.save(CUBE, old / "chunk.bin")
    assert_items(converted(old, new), prompts(CUBE))
