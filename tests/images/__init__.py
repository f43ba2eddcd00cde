"""Choosing, pinning and installing wheels, and images that hold them."""
