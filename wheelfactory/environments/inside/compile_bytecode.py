"""Compile the listed sources into a folder. They are only compiled, never run."""

import contextlib
import json
import py_compile
import sys
import warnings

if __name__ == "__main__":
    listing, folder = sys.argv[1:]
    warnings.simplefilter("ignore")
    # The caller has matched each file to its source by a hash, so Python need not.
    mode = py_compile.PycInvalidationMode.UNCHECKED_HASH
    with open(listing) as file:
        for number, source in enumerate(json.load(file)):
            with contextlib.suppress(py_compile.PyCompileError, OSError):
                py_compile.compile(
                    source, f"{folder}/{number}", doraise=True, invalidation_mode=mode
                )
