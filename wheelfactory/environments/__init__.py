"""Where code runs: toolchains, installed packages, sandboxes and containers."""
