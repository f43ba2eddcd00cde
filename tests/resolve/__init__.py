"""Reading and resolving a project."""
