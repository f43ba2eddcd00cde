"""The compilers of a build, for this machine or for another."""
