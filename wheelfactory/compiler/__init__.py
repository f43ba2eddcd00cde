"""The tuned compile path: the launcher, the compiler cache and the scheduler."""
