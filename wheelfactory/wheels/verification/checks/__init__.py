"""One module a check. Each fault is a `Finding`, and a function that yields it."""
