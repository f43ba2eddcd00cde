"""Where wheels are published: static folders and buckets, and registries that take uploads.

Each kind is a module behind `base.Index`. `opening` tells them apart.
"""

from wheelfactory.indexes.base import Index
from wheelfactory.indexes.index_file import IndexFile
from wheelfactory.indexes.opening import DEFAULT_FOLDER, open_index

__all__ = ["DEFAULT_FOLDER", "Index", "IndexFile", "open_index"]
