"""A user's project: read its requirement files or its lock, and resolve them for one target.

`formats/` has a module for each kind of file. uv does the resolving.
"""

from wheelfactory.project.model import File, Kind, Package, Project, Resolution
from wheelfactory.project.reading import read_project
from wheelfactory.project.resolving import resolve

__all__ = ["File", "Kind", "Package", "Project", "Resolution", "read_project", "resolve"]
