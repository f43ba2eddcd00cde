"""Tests of sources, patches, the manifest, bump and init."""
