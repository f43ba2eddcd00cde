"""Runs in the sandbox, from Python 3.8 on: have NVIDIA's driver load every kernel of a wheel.

It reads a list of fat binaries, one for each source file, and prints what became of them as JSON.
checks/kernels.py writes the list and judges the answer. None of the wheel's host code runs.
"""

from __future__ import annotations

import ctypes
import json
import os
import sys
from typing import Any

COMPUTE_MAJOR, COMPUTE_MINOR = 75, 76  # Attributes of a device.


class DriverError(Exception):
    """Its text is the driver's name for the error, such as CUDA_ERROR_NO_BINARY_FOR_GPU."""


class Driver:
    def __init__(self) -> None:
        self.library = ctypes.CDLL("libcuda.so.1")

    def call(self, function: str, *arguments: object) -> None:
        if code := getattr(self.library, function)(*arguments):
            name = ctypes.c_char_p()
            self.library.cuGetErrorName(code, ctypes.byref(name))
            raise DriverError(name.value.decode() if name.value else f"error {code}")

    def number(self, function: str, *arguments: object) -> int:
        result = ctypes.c_int()
        self.call(function, ctypes.byref(result), *arguments)
        return result.value

    def handle(self, function: str, *arguments: object) -> ctypes.c_void_p:
        result = ctypes.c_void_p()
        self.call(function, ctypes.byref(result), *arguments)
        return result

    def devices(self) -> dict[int, int]:
        """One device of each compute capability."""
        found: dict[int, int] = {}
        for ordinal in range(self.number("cuDeviceGetCount")):
            device = self.number("cuDeviceGet", ordinal)
            major = self.number("cuDeviceGetAttribute", COMPUTE_MAJOR, device)
            minor = self.number("cuDeviceGetAttribute", COMPUTE_MINOR, device)
            found.setdefault(10 * major + minor, device)
        return found

    def load(self, image: bytes) -> int:
        """Load a fat binary, and count its kernels. A driver before 12.4 cannot count them."""
        module = self.handle("cuModuleLoadData", image)
        can_count = hasattr(self.library, "cuModuleGetFunctionCount")
        kernels = self.number("cuModuleGetFunctionCount", module) if can_count else 0
        self.call("cuModuleUnload", module)
        return kernels


def load_all(images: list[tuple[str, int, int]]) -> dict[str, Any]:
    os.environ["CUDA_MODULE_LOADING"] = "EAGER"  # Or a kernel would load only at its first call.
    driver = Driver()
    driver.call("cuInit", 0)
    results: dict[int, list[int | str]] = {}
    for gpu, device in driver.devices().items():
        driver.call("cuCtxSetCurrent", driver.handle("cuDevicePrimaryCtxRetain", device))
        results[gpu] = []
        for path, start, end in images:
            with open(path, "rb") as file:
                file.seek(start)
                image = file.read(end - start)
            try:
                results[gpu].append(driver.load(image))
            except DriverError as error:
                results[gpu].append(str(error))
    return {"driver": driver.number("cuDriverGetVersion"), "results": results}


if __name__ == "__main__":
    with open(sys.argv[1]) as listing:
        try:
            print(json.dumps(load_all(json.load(listing))))
        except (OSError, DriverError) as error:
            sys.exit(str(error))
