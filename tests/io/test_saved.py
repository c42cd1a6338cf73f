import json
import zipfile

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxtp
from jaxtp.io.arrays import read_arrays
from jaxtp.io.files import write_archive
from tests.references import DATA

MODEL = jaxtp.Model(
    jaxtp.MLP(2, [jaxtp.leaky_relu(0.2), jnp.tanh], [0.1, 1 / 3], input_scale=[1, 2]),
    jaxtp.Fixed(2, 0.1),
)


def test_round_trip(tmp_path):
    jaxtp.save(tmp_path / "model", MODEL)
    assert jax.tree.all(jax.tree.map(np.array_equal, jaxtp.load(tmp_path / "model"), MODEL))
    assert [path.name for path in tmp_path.iterdir()] == ["model"]


def test_a_model_of_format_version_1_opens():
    fitted = jaxtp.load(DATA / "model-v1.npz")
    expected = json.loads((DATA / "model-v1.json").read_text())
    assert (fitted.features, fitted.target) == (("x1", "x2", "x3"), "y")
    for name, values in fitted.summarise(expected["x"]).items():
        np.testing.assert_allclose(values, expected[name], rtol=1e-7)


def test_any_damage_is_noticed_or_harmless(tmp_path):
    path = tmp_path / "model"
    jaxtp.save(path, MODEL)
    content, refused = path.read_bytes(), 0
    flipped = [
        content[:i] + bytes([content[i] ^ 0xFF]) + content[i + 1 :] for i in range(len(content))
    ]
    for damaged in [b"", b"text", content[:-10], *flipped]:
        path.write_bytes(damaged)
        try:
            assert jax.tree.all(jax.tree.map(np.array_equal, jaxtp.load(path), MODEL))
        except jaxtp.JaxtpError as error:
            refused += "damaged" in str(error)
    assert refused > 0.9 * len(content)


def test_refusals(tmp_path):
    write_archive(tmp_path / "later", {"format_version": 3}, {})
    with pytest.raises(jaxtp.JaxtpError, match=r"version 3.*Upgrade"):
        jaxtp.load(tmp_path / "later")
    with pytest.raises(jaxtp.JaxtpError, match="function cannot be saved"):
        jaxtp.save(tmp_path / "model", jaxtp.Model(jaxtp.MLP(1, jnp.square), MODEL.prior))


def _load_data(path):
    data = read_arrays(path, None, None)
    return data.x, data.y


@pytest.mark.parametrize("method", [zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA])
@pytest.mark.parametrize("load", [jaxtp.load, _load_data])
def test_damage_to_a_compressed_file_is_one_message(tmp_path, method, load):
    path = tmp_path / "file.npz"
    if load is _load_data:
        np.savez(path, x=np.arange(12.0).reshape(6, 2), y=np.arange(6.0))
    else:
        jaxtp.save(path, MODEL)
    expected = load(path)
    with zipfile.ZipFile(path) as plain:
        members = {name: plain.read(name) for name in plain.namelist()}
    with zipfile.ZipFile(path, "w", method) as packed:
        for name, member in members.items():
            packed.writestr(name, member)
    content = path.read_bytes()
    assert jax.tree.all(jax.tree.map(np.array_equal, load(path), expected))
    for i in range(0, len(content), 3):
        for damaged in (content[:i], content[:i] + bytes([content[i] ^ 0x55]) + content[i + 1 :]):
            path.write_bytes(damaged)
            try:
                assert jax.tree.all(jax.tree.map(np.array_equal, load(path), expected))
            except jaxtp.JaxtpError as error:
                assert str(path) in str(error) and "\n" not in str(error)
