"""Answers a build's questions about its GPU, as a machine with the target's GPUs would.

Most setup.py files ask torch or nvidia-smi, and skip their kernels or stop if there is no GPU.
This file is copied into the build's site-packages, where a .pth file calls `install`, and is also
run as `nvidia-smi`. It runs under the target's Python, from 3.8 on, and never while verifying.
"""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False  # Every Python process of a build imports this file, so it imports little.
if TYPE_CHECKING:
    from collections.abc import Callable
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

GPUS = "WHEELFACTORY_GPUS"
"""Such as `13.0:80,90`: CUDA, then one GPU for each architecture, oldest first."""
SESSION = "WHEELFACTORY_SESSION"  # The socket on which a question is reported.
QUESTIONS = {
    "memory": "memory size",
    "multiprocessors": "number of multiprocessors",
    "name": "name",
    "driver": "driver version",
}
"""Those that an architecture does not settle. The user is warned of each that a build asks."""
COMMON_GPUS = {
    (7, 0): (16384, 80),  # V100
    (7, 5): (15360, 40),  # T4
    (8, 0): (40960, 108),  # A100
    (8, 6): (23028, 72),  # A10
    (8, 9): (23034, 58),  # L4
    (9, 0): (81559, 132),  # H100
    (10, 0): (183359, 148),  # B200
    (12, 0): (32607, 170),  # RTX 5090
}
"""MiB of memory and multiprocessors. Another architecture gets those of the next older one."""
DRIVERS = {"11": "525.60.13", "12": "575.57.08", "13": "595.45.04"}


def _machine() -> tuple[str, list[tuple[int, int]]]:
    cuda, _, numbers = os.environ[GPUS].partition(":")
    return cuda, [divmod(int(number), 10) for number in numbers.split(",")]


def _name(capability: tuple[int, int]) -> str:
    return f"NVIDIA GPU sm_{capability[0]}{capability[1]}"


def _answer(question: str, capability: tuple[int, int]) -> int | str:
    """Answer one of QUESTIONS, and report that it was asked."""
    import contextlib
    import socket

    # The trial cannot reach that socket, and what it asks does not shape the wheel.
    with contextlib.suppress(OSError, KeyError), socket.socket(socket.AF_UNIX) as connection:
        connection.connect(os.environ[SESSION])
        connection.sendall(f'{{"topic": "notice", "name": "{question}"}}\n'.encode())
        connection.recv(100)
    older = [each for each in COMMON_GPUS if each <= capability]
    memory, multiprocessors = COMMON_GPUS[max(older, default=min(COMMON_GPUS))]
    answers: dict[str, int | str] = {
        "memory": memory,
        "multiprocessors": multiprocessors,
        "name": _name(capability),
        "driver": _driver(),
    }
    return answers[question]


def _driver() -> str:
    cuda, _ = _machine()
    return DRIVERS.get(cuda[:2], max(DRIVERS.values()))


class _Properties:
    """What torch.cuda.get_device_properties returns."""

    warp_size = 32

    def __init__(self, capability: tuple[int, int]) -> None:
        self.major, self.minor = self._capability = capability

    @property
    def name(self) -> object:
        return _answer("name", self._capability)

    @property
    def total_memory(self) -> int:
        return int(_answer("memory", self._capability)) << 20

    @property
    def multi_processor_count(self) -> object:
        return _answer("multiprocessors", self._capability)


def _torch_answers() -> dict[str, Callable[..., object]]:
    _, gpus = _machine()

    def capability(device: Any = None) -> tuple[int, int]:
        """Return the compute capability of a number, `cuda:1` or a torch.device."""
        index = str(device).rpartition(":")[2]
        return gpus[int(index) if index.isdigit() else 0]

    return {
        "is_available": lambda: True,
        "device_count": lambda: len(gpus),
        "current_device": lambda: 0,
        "get_device_capability": capability,
        "get_device_properties": lambda device=None: _Properties(capability(device)),
        "get_device_name": lambda device=None: _answer("name", capability(device)),
        "is_bf16_supported": lambda *_, **__: gpus[0] >= (8, 0),
    }


def _for_the_project(real: Callable[..., object], answer: Callable[..., object]) -> object:
    """Answer only the project. torch gets the truth, or it would load the driver."""
    import functools

    @functools.wraps(real)
    def ask(*args: object, **keywords: object) -> object:
        caller = sys._getframe(1).f_globals.get("__name__") or ""
        function = real if caller.partition(".")[0] == "torch" else answer
        return function(*args, **keywords)

    return ask


class _TorchFinder:
    """Replaces torch.cuda's functions as soon as that module has run."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name != "torch.cuda":
            return None
        from importlib.machinery import PathFinder

        spec = PathFinder.find_spec(name, path)
        loader: Any = spec and spec.loader
        if not loader:
            return None
        run_module = loader.exec_module

        def run_and_replace(module: ModuleType) -> None:
            run_module(module)
            for function, answer in _torch_answers().items():
                real = getattr(module, function, answer)
                setattr(module, function, _for_the_project(real, answer))

        loader.exec_module = run_and_replace
        return spec


def install() -> None:
    if GPUS in os.environ:
        sys.meta_path.insert(0, _TorchFinder())


def _queried(field: str, index: int, units: bool) -> str:
    _, gpus = _machine()
    gpu = gpus[index]
    if field in ("memory.total", "memory.free"):
        return f"{_answer('memory', gpu)}{' MiB' if units else ''}"
    if field in ("name", "gpu_name"):
        return str(_answer("name", gpu))
    if field == "driver_version":
        return str(_answer("driver", gpu))
    known = {"index": index, "count": len(gpus), "compute_cap": f"{gpu[0]}.{gpu[1]}"}
    return str(known.get(field, "[N/A]"))


def nvidia_smi(words: list[str]) -> int:
    """Imitate nvidia-smi as builds use it: bare, `-L`, and `--query-gpu` as CSV."""
    import argparse

    parser = argparse.ArgumentParser(prog="nvidia-smi")
    parser.add_argument("-L", "--list-gpus", action="store_true")
    parser.add_argument("-i", "--id", type=int)
    parser.add_argument("--query-gpu", default="")
    parser.add_argument("--format", default="")
    asked, _ = parser.parse_known_args(words)

    cuda, gpus = _machine()
    driver = _driver()
    fields = [field.strip() for field in asked.query_gpu.split(",") if field]
    if fields and "noheader" not in asked.format:
        print(", ".join(fields))
    if not fields and not asked.list_gpus:
        print(f"| NVIDIA-SMI {driver}    Driver Version: {driver}    CUDA Version: {cuda} |")
    for index, gpu in enumerate(gpus):
        if asked.id not in (None, index):
            continue
        if fields:
            values = [
                _queried(field, index, units="nounits" not in asked.format) for field in fields
            ]
            print(", ".join(values))
        else:
            print(f"GPU {index}: {_name(gpu)}")
    return 0


if __name__ == "__main__":
    sys.exit(nvidia_smi(sys.argv[1:]))
