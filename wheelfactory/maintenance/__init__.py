"""Looking after a machine and its builds: doctor, the cache, shell and rebuild."""
