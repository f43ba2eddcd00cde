"""Proofs of recipes that take more than one `wheelfactory build`. They are too long for CI."""
