"""The interpreter and the installed packages inside a sandbox."""
