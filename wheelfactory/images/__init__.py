"""Images of a project's dependencies: a folder of plain files, and the engine run on it."""
