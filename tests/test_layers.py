import numpy as np
import pytest
import scipy.fft
import torch
from numpy.lib.stride_tricks import sliding_window_view

import oneshotfl
from oneshotfl.encoders import ENCODERS
from oneshotfl.encoders.pictures.layers import stored_constants
from oneshotfl.encoders.registry import ids_for
from oneshotfl.formats.images import Images
from oneshotfl.formats.task import Task

CPU = torch.device("cpu")


def pooled(maps, outputs, deviation):
    centres = np.linspace(0, 6, outputs)[:, None]
    weights = np.exp(-((np.arange(7) - centres) ** 2) / (2 * deviation**2))
    weights /= weights.sum(1, keepdims=True)
    return np.sqrt(np.einsum("iy,jx,yxc->ijc", weights, weights, maps))


def by_definition(image, choice):
    held = {name: value.double().numpy() for name, value in stored_constants().items()}

    def projected(name, own, mirrored):
        even = (own + mirrored - held[f"{name}.mean"]) @ held[f"{name}.even"]
        return np.concatenate([even, (own - mirrored) @ held[f"{name}.odd"]], 2)

    def both_signs(responses, bar):
        return np.maximum(np.concatenate([responses, -responses], 2) - bar, 0)

    def cells(maps):
        return maps.reshape(7, 4, 7, 4, -1).mean((1, 3))

    patches = sliding_window_view(image, (3, 5, 5)).reshape(28, 28, 75)
    patches = patches - patches.mean(-1, keepdims=True)
    patches /= np.sqrt(patches.var(-1, keepdims=True) + 3e-3)
    colours = 2 * cells(image[:, 2:-2, 2:-2].transpose(1, 2, 0))
    halves = [
        np.concatenate([pooled(cells(both_signs(half, 0.5)), 7, 0.7), colours], 2)
        for half in np.split(patches @ held["first.filters"], 2, 2)
    ]
    maps = {"first": projected("first", *halves)}
    for name, side, channels in (("cell", 1, 64), ("area", 3, 16)):
        leading = maps["first"][..., np.r_[:channels, 160 : 160 + channels]]
        padded = np.pad(leading, [(side // 2,) * 2] * 2 + [(0, 0)])
        around = sliding_window_view(padded, (side, side, 2 * channels)).reshape(7, 7, -1)
        around = around @ held[f"{name}.whitening"]
        around /= np.sqrt((around**2).sum(2, keepdims=True) + 0.1)
        halves = np.split(around @ held[f"{name}.filters"], 2, 2)
        maps[name] = projected(name, *(pooled(both_signs(half, 0.8), 3, 1.3) for half in halves))
    every = [scipy.fft.dctn(m, axes=(0, 1), norm="ortho")[:5, :5].ravel() for m in maps.values()]
    chosen = np.concatenate(every)[held[f"{choice}.places"].astype(int)] * held[f"{choice}.scales"]
    return chosen / np.linalg.norm(chosen)


@pytest.mark.parametrize("mirror", [False, True])
@pytest.mark.parametrize(("name", "size"), [("layers-v1", "full"), ("layers-small-v1", "small")])
def test_the_encoder_equals_its_definition(name, size, mirror):
    image = np.random.default_rng(0).random((3, 32, 32))
    image[:, :12] = 0.9  # a flat area, where the variance floor matters
    encoded = ENCODERS[name].load(Task(images=Images(mirror=mirror)), CPU)(
        torch.from_numpy(image).float()[None]
    )
    assert encoded.shape == (1, ENCODERS[name].features(Task()))
    expected = by_definition(image, f"{size}.{'mirror' if mirror else 'plain'}")
    np.testing.assert_allclose(encoded[0], expected, atol=2e-5)


@pytest.mark.parametrize(
    ("mirror", "expected"), [(False, [0.9051, 1.2211, -0.0669]), (True, [1.0027, 1.0282, 0.5147])]
)
def test_layers_v2_has_unit_length_and_never_changes_its_meaning(mirror, expected):
    images = torch.arange(3 * 3072, dtype=torch.float64).square().sin().abs().float()
    images = images.reshape(3, 3, 32, 32)
    images[1, :, 5:20, :12], images[2] = 0.9, 0
    encoder = ENCODERS["layers-v2"].load(Task(images=Images(mirror=mirror)), CPU)
    for features in (encoder(images).numpy(), encoder.function.plain(images).numpy()):
        assert features.shape == (3, ENCODERS["layers-v2"].features(Task())) == (3, 2000)
        np.testing.assert_allclose(np.linalg.norm(features, axis=1), 1, atol=1e-5)
        np.testing.assert_allclose(features @ np.cos(np.arange(2000)), expected, atol=2e-3)


@pytest.mark.parametrize("name", ids_for("pictures"))
def test_with_mirroring_a_picture_and_its_mirror_encode_alike(name):
    images = torch.rand(2, 3, 32, 32, generator=torch.Generator().manual_seed(0))
    mirrored, plain = (
        ENCODERS[name].load(Task(images=Images(mirror=mirror)), CPU) for mirror in (True, False)
    )
    torch.testing.assert_close(mirrored(images), mirrored(images.flip(-1)))
    assert not torch.allclose(plain(images), plain(images.flip(-1)), atol=1e-3)


@pytest.mark.slow
def test_with_no_options_a_file_is_under_3_megabytes_and_its_model_is_good(digits):
    site = oneshotfl.train(digits.train(), "site")
    assert site.bytes < 3e6
    x, y = digits.test()
    assert oneshotfl.evaluate(oneshotfl.combine(site, "model"), (x[:200], y[:200])).accuracy > 0.93
