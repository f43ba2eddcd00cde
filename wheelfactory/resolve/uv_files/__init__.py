"""What `wheelfactory lock` writes into a uv project, and how to see the project without it.

markers.py   the markers of our targets, by which our lines can be told from the user's
record.py    [tool.wheelfactory.lock], which keeps the sources that our wheels replaced
edits.py     adding our lines to a pyproject.toml, and taking them out again
entries.py   the packages of a uv.lock
"""
