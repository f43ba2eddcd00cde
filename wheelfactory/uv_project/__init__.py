"""`wheelfactory lock`: make a uv project's own files take our wheels.

choosing.py   which wheel each package gets, on each platform and with each choice of extras
binding.py    the fewest lines that tell uv so
writing.py    those lines, in pyproject.toml
relocking.py  `uv lock`, run on a copy of the project and kept from running any package's code
sources.py    what the project's uv.lock holds without our wheels
comparing.py  whether a lock takes those wheels, and all else as before
replacing.py  both files, as one step
locking.py    the command's steps
"""
