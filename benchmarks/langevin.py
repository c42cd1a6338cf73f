"""deepbays' Langevin sampler on one erf layer. It runs in deepbays' own Python, without jaxtp.

Its arguments are a file of rows, the width, the noise variance and the seconds to run for. It
prints the held-out loss of every hundredth step.
"""

import importlib.util
import json
import runpy
import sys
import time
from pathlib import Path

import numpy as np
import torch

LEARNING_RATE = 1e-3


def module(name):
    """One of deepbays' files. The package itself cannot be imported without CuPy."""
    folder = Path(importlib.util.find_spec("deepbays").origin).parent
    return runpy.run_path(str(folder / "NN" / f"{name}.py"))


def main(path, width, noise, seconds):
    torch.manual_seed(0)
    x, y, x_test, y_test = (torch.tensor(each).float() for each in np.load(path).values())
    training = module("training")
    net = module("networks")["FCNet"](x.shape[1], width, 1).Sequential()
    optimiser = training["LangevinOpt"](net, LEARNING_RATE, noise)
    losses, began = [], time.perf_counter()
    while time.perf_counter() - began < seconds:
        for _ in range(100):
            training["train"](net, x, y[:, None], training["regLoss"], optimiser, noise, 1.0, 1.0)
        with torch.no_grad():
            losses.append(float(torch.mean((net(x_test)[:, 0] - y_test) ** 2)))
    print(json.dumps(losses))


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), *map(float, sys.argv[3:]))
