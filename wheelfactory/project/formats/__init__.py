"""One module for each kind of file. Each has `read(path, selected) -> Project`."""
