"""The binary interfaces that a wheel depends on, and where it looks for them."""
