"""Whatever has happened to a saved file, `load` gives what was saved or a ModelError."""

import io
import json
import warnings
import zipfile

import numpy as np
import pytest

import lpmdp
from lpmdp import ModelError
from tests.saved.contents import assert_holds, contents
from tests.saved.saved_examples import FIXTURES, model, quick_examples

STRANGERS = [None, True, -1, 7, 1.5, 10**30, "x", [], [[1]], {}, {"object": 0}, {"array": "0.npy"}]


def unpacked(path):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    document = json.loads(members.pop("lpmdp.json"))
    return document, {name: np.load(io.BytesIO(data)) for name, data in members.items()}


def repack(path, document, arrays):
    """Write an edited file whose checksums are right."""
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("lpmdp.json", json.dumps(document))
        for name, array in arrays.items():
            with archive.open(name, "w") as member:
                np.save(member, array)


@pytest.fixture
def path(tmp_path):
    lpmdp.save(tmp_path / "saved", model())
    return tmp_path / "saved"


def test_a_truncated_file_is_reported(path):
    whole = path.read_bytes()
    for length in range(0, len(whole), 197):
        path.write_bytes(whole[:length])
        with pytest.raises(ModelError, match="truncated"):
            lpmdp.load(path)


@pytest.mark.parametrize("flips", [100, pytest.param(2000, marks=pytest.mark.slow)])
def test_a_flipped_bit_is_harmless_or_reported(path, flips):
    whole = path.read_bytes()
    saved = model()
    refused = 0
    for bit in np.random.default_rng(flips).integers(8 * len(whole), size=flips):
        flipped = bytearray(whole)
        flipped[bit // 8] ^= 1 << bit % 8
        path.write_bytes(flipped)
        try:
            assert lpmdp.load(path) == saved
        except ModelError as error:
            assert "damaged" in str(error)
            refused += 1
    assert refused > flips / 2


def test_the_checksum_of_a_large_array_comes_before_its_header(path):
    lpmdp.save(path, lpmdp.envs.forest(20_000))
    path.write_bytes(path.read_bytes().replace(b"'<f8'", b"'>f8'", 1))
    with pytest.raises(ModelError, match="damaged.*checksum"):
        lpmdp.load(path)


@pytest.mark.parametrize("version", [1, 2, 3])
@pytest.mark.parametrize(
    ("part", "value", "message"),
    [
        ("discount", 1.5, "discount is 1.5"),
        ("sense", "profit", "'sense'.*'profit'"),
        ("noise_sd", -1, "noise_sd is -1"),
        ("start", lambda start: 2 * start, "start sums to 2"),
        ("costs", lambda costs: costs * np.nan, "is nan"),
        ("costs", lambda costs: costs + 1, "costs"),
        ("costs", lambda costs: costs[1:], "'costs'.*pairs"),
        ("ending", lambda ending: ending + 0.5, "sum to 1.5"),
        ("pair_action", lambda actions: actions + 5, "unknown action"),
        ("probability", lambda chances: chances / 2, "not those of the transitions"),
    ],
)
def test_an_edit_meets_the_builders_checks(path, version, part, value, message):
    document, arrays = unpacked(path if version == 3 else FIXTURES / f"v{version}/model.lpmdp")
    entry = next(entry for entry in document["objects"] if part in entry)
    if callable(value):
        arrays[entry[part]["array"]] = value(arrays[entry[part]["array"]])
    else:
        entry[part] = value
    repack(path, document, arrays)
    with pytest.raises(ModelError, match=message):
        lpmdp.load(path)


def test_only_a_file_of_an_older_format_may_lack_a_new_part(path):
    lpmdp.save(path, quick_examples()["simulation"].experience)
    document, arrays = unpacked(path)
    del document["objects"][-1]["times"]
    repack(path, document, arrays)
    with pytest.raises(ModelError, match="damaged.*lacks.*'times'"):
        lpmdp.load(path)
    repack(path, {**document, "version": 2}, arrays)
    assert lpmdp.load(path).times is None


def test_counts_that_do_not_give_the_probabilities_are_refused(path):
    lpmdp.save(path, quick_examples()["counted"])
    document, arrays = unpacked(path)
    name = next(entry["count"]["array"] for entry in document["objects"] if "count" in entry)
    arrays[name] = arrays[name] + 1
    repack(path, document, arrays)
    with pytest.raises(ModelError, match="counts do not give the probabilities"):
        lpmdp.load(path)


def edit_at_random(document, arrays, rng):
    if rng.random() < 0.4:
        entry = document["objects"][rng.integers(len(document["objects"]))]
        entry[rng.choice(list(entry))] = STRANGERS[rng.integers(len(STRANGERS))]
        return
    name = rng.choice([name for name in arrays if arrays[name].size])
    array = np.atleast_1d(arrays[name])
    wild = array.astype(float if array.dtype.kind == "f" else np.int64)
    wild.flat[rng.integers(wild.size)] = rng.choice([-2, -1, 0, 1, 2, 99, 2**32])
    edits = [wild, wild, wild, array[1:], array[::-1], array[None], array.astype(np.float32)]
    arrays[name] = edits[rng.integers(len(edits))]


@pytest.mark.parametrize("edits", [10, pytest.param(200, marks=pytest.mark.slow)])
def test_an_edited_file_is_refused_or_can_be_used(path, edits):
    rng = np.random.default_rng(edits)
    refused = 0
    things = quick_examples().values()
    for thing in things:
        lpmdp.save(path.with_name("whole"), thing)
        for _ in range(edits):
            document, arrays = unpacked(path.with_name("whole"))
            edit_at_random(document, arrays, rng)
            repack(path, document, arrays)
            try:
                loaded = lpmdp.load(path)
            except ModelError:
                refused += 1
                continue
            with warnings.catch_warnings(action="ignore"):
                loaded.to_frame()
                loaded._repr_html_()
                if isinstance(loaded, lpmdp.MDP) and loaded.costs is not None:
                    assert np.isfinite(lpmdp.solve(loaded.replace(discount=0.5)).objective)
    assert refused > edits * len(things) / 2


def test_a_file_from_a_machine_of_the_other_byte_order_opens(path):
    document, arrays = unpacked(path)
    swapped = {name: array.astype(array.dtype.newbyteorder()) for name, array in arrays.items()}
    repack(path, document, swapped)
    assert_holds(contents(lpmdp.solve(lpmdp.load(path))), contents(lpmdp.solve(model())))


def test_what_would_swell_absurdly_is_refused_unread(path):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("lpmdp.json", bytes(1000))
        archive.filelist[0].file_size = 2**31
    with pytest.raises(ModelError, match="claim to unpack to 2,147,483,648"):
        lpmdp.load(path)


@pytest.mark.parametrize(("version", "message"), [(99, "version 99.*Upgrade"), ("2", "damaged")])
def test_an_unknown_version_is_reported(path, version, message):
    repack(path, {"version": version}, {})
    with pytest.raises(ModelError, match=message):
        lpmdp.load(path)
