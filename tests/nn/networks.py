"""Small networks of each kind, and a forward pass in NumPy that shares no code with jaxtp's."""

import itertools
import json

import numpy as np
from scipy import special

import jaxtp
from jaxtp.layers import AvgPool, Conv, Dense, Flatten, GlobalAvgPool, LayerNorm, Residual
from jaxtp.nn.description import build_layers
from tests.references import DATA

REFERENCES = json.loads((DATA / "architectures.json").read_text())
_random = np.random.default_rng(0)
VECTORS, SEQUENCES = _random.normal(size=(5, 2)), _random.normal(size=(5, 4, 1))
Y = np.array([1.5, -1.0, 0.6])
READOUT = Dense(1.0, 0.2)
# Each with three training rows, and then two test rows.
SMALL = {
    "residual": (
        jaxtp.Sequential(Dense(2, 0.2), Residual("relu", Dense(2, 0.1)), "erf", READOUT),
        VECTORS,
    ),
    "normalised": (
        jaxtp.Sequential(Dense(2, 0.5), LayerNorm(), "relu", Dense(2, 0.1), "erf", READOUT),
        VECTORS,
    ),
    "convolutional": (
        jaxtp.Sequential(
            *(Conv(3, 3, 0.1), "relu", AvgPool(2), Conv(2, 4, 0.1), "erf", Flatten(), READOUT)
        ),
        SEQUENCES,
    ),
    "pooled": (
        jaxtp.Sequential(
            *(Conv(2, 3, 0.1), "erf", Conv(2, 3, 0.1, padding="circular"), "relu"),
            *(GlobalAvgPool(), READOUT),
        ),
        SEQUENCES,
    ),
}


def small(name, noise=0.4):
    """(model, x, y, x_test)."""
    net, x = SMALL[name]
    return jaxtp.Model(net, jaxtp.InverseGamma(4.0, 3.0, noise)), x[:3], Y, x[3:]


def reference(name):
    """(net, x)."""
    entry = REFERENCES[name]
    return jaxtp.Sequential(*build_layers(entry["layers"])), np.array(entry["x"])


ACTIVATIONS = {
    "relu": lambda z: z.clip(0),
    "erf": special.erf,
    "square": np.square,
    "gelu": lambda z: z * special.ndtr(z),
}


def _windows(h, layer):
    """Of shape (draws, rows, *places, offsets, channels), by indexing each place's pixels."""
    lengths = h.shape[2:-1]
    sizes, strides = (np.broadcast_to(layer[name], len(lengths)) for name in ("window", "strides"))
    padding, starts = layer.get("padding", "valid"), []
    for length, size, stride in zip(lengths, sizes, strides, strict=True):
        if padding == "valid":
            starts.append(np.arange(0, length - size + 1, stride))
        else:
            places = np.arange(0, length, stride)
            starts.append(places - max(places[-1] + size - length, 0) // 2)
    seen = []
    for offset in itertools.product(*map(range, sizes)):
        part = h
        for axis, (start, shift, length) in enumerate(zip(starts, offset, lengths, strict=True), 2):
            index = start + shift
            inside = (padding == "circular") | ((index >= 0) & (index < length))
            part = part.take(index % length, axis) * inside.reshape(-1, *[1] * (h.ndim - axis - 1))
        seen.append(part)
    return np.stack(seen, axis=-2)


def _forward(layers, h, weights_of):
    for layer in layers:
        kind = layer if isinstance(layer, str) else layer["layer"]
        if kind in ACTIVATIONS:
            h = ACTIVATIONS[kind](h)
        elif kind == "Residual":
            h = h + _forward(layer["layers"], h, weights_of)
        elif kind == "LayerNorm":
            h = (h - h.mean(-1, keepdims=True)) / h.std(-1, keepdims=True)
        elif kind == "AvgPool":
            h = _windows(h, layer).mean(-2)
        elif kind == "GlobalAvgPool":
            h = h.mean(tuple(range(2, h.ndim - 1)))
        elif kind == "Flatten":
            h = h.reshape(*h.shape[:2], -1)
        else:
            if kind == "Conv":
                h = _windows(h, layer)
                h = h.reshape(*h.shape[:-2], -1)
            w, b = weights_of(h.shape[-1])
            sums = (
                h.reshape(len(h), -1, h.shape[-1]) @ w * np.sqrt(layer["weight_var"] / h.shape[-1])
            )
            sums += np.sqrt(layer["bias_var"]) * b[:, None]
            h = sums.reshape(len(w), *h.shape[1:-1], -1)
    return h


def forward(net, x, weights_of):
    """The readout g, by draw. `weights_of(fan_in)` gives each layer's (w, b), by draw, in turn."""
    return _forward([layer.described() for layer in net.layers], x[None], weights_of)


def prior_draws(net, x, width, count, random, outputs=1):
    """The readouts of whole networks from the prior, of shape (count, rows, outputs)."""
    widths = iter([width] * net.depth + [outputs])

    def weights_of(fan_in):
        size = next(widths)
        return random.normal(size=(count, fan_in, size)), random.normal(size=(count, size))

    return forward(net, x, weights_of)
