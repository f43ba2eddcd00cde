"""Compile CUDA packages once, prove that they load, and publish them to a private index."""

__version__ = "0.2.0"
