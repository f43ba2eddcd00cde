"""Read, relabel, repair and verify wheels."""
