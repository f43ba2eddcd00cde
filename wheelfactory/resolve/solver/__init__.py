"""Choose versions by asking uv, which is kept from running any package's code."""
