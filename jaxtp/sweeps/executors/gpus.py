"""Finding this machine's GPUs without starting one, and giving each worker its share."""

import os
import re
import subprocess
from typing import NamedTuple

from jaxtp._core.errors import JaxtpError

# ROCm reads all three, and each indexes the GPUs that the later ones leave. CUDA reads its own.
_LISTS = ("HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES")
# JAX falls back on the CPU if both are set.
FRACTION, OLD_FRACTION = "XLA_CLIENT_MEM_FRACTION", "XLA_PYTHON_CLIENT_MEM_FRACTION"
_JAX_FRACTION = "0.75"


class Gpus(NamedTuple):
    """The GPUs that this process may use, and the variable that chooses among them."""

    names: list[str]
    variable: str


def _output(*command: str) -> str:
    """What a vendor's tool prints, or nothing if this machine has no working one."""
    try:
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout
    except (OSError, subprocess.CalledProcessError):
        return ""


def _nvidia_gpus() -> list[str]:
    """A card that is divided into MIG instances can be used only through them."""
    names = []
    for card in re.split(r"^(?=GPU \d)", _output("nvidia-smi", "-L"), flags=re.MULTILINE):
        names += re.findall(r"UUID: (MIG-[^)]+)", card) or re.findall(r"UUID: (GPU-[^)]+)", card)
    return names


def _amd_gpus() -> list[str]:
    count = len(re.findall(r"Device Type:\s+GPU", _output("rocminfo")))
    return [str(index) for index in range(count)]


def visible_gpus() -> Gpus:
    """Those that the environment lists, or else those that the vendor's tool does."""
    for variable in _LISTS:
        if (listed := os.environ.get(variable)) is not None:
            names = [name.strip() for name in listed.split(",")]
            return Gpus([name for name in names if name not in ("", "-1")], variable)
    if names := _nvidia_gpus():
        return Gpus(names, "CUDA_VISIBLE_DEVICES")
    return Gpus(_amd_gpus(), "ROCR_VISIBLE_DEVICES")


def _memory_fraction() -> float:
    """The share of each GPU's memory that all the workers on it may take together."""
    variable = FRACTION if os.environ.get(FRACTION) else OLD_FRACTION
    text = os.environ.get(variable) or _JAX_FRACTION
    try:
        return float(text)
    except ValueError:
        raise JaxtpError(f"{variable} must be a number, such as 0.9, got {text!r}.") from None


def worker_environments(count: int, device: str | None, gpus: Gpus) -> list[dict[str, str]]:
    """The variables that give each worker its GPU, and its part of that GPU's memory."""
    if device == "cpu":
        return [{"JAX_PLATFORMS": "cpu"}] * count
    # If none was found, JAX may still find some, and then all the workers share them.
    groups = max(len(gpus.names), 1)
    environments = []
    for index in range(count):
        sharing = len(range(index % groups, count, groups))
        environment = {FRACTION: f"{_memory_fraction() / sharing:.4g}", OLD_FRACTION: ""}
        if gpus.names:
            environment[gpus.variable] = gpus.names[index % groups]
        environments.append(environment)
    return environments
