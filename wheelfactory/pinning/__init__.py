"""The work on a manifest: moving its pins, locking packages, and trying a bump first."""
