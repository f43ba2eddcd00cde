"""Read a wheel and its binaries, without running them."""
