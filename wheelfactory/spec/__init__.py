"""Data and its validation. Nothing here does I/O beyond loading a file."""
