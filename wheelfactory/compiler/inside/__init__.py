"""The part that runs inside a build, on the target's Python: 3.8 syntax, the standard library only.

It is as untrusted as the package's own code. docs/compile-path.md follows a compiler call through
these modules:

    agent, server   the first process of a build, and of its trial; it answers every compiler call
    hooks           the trial's calls of the backend, which share their imports
    launcher        the compiler wrapper: what becomes of one call
    arguments, architectures, compression, linking       how a command line is read and rewritten
    quick_key, lookups      finding an object without preprocessing, if nothing has changed
    host, nvcc, nvcc_host       a compile, taken apart into steps
    turns           which file is preprocessed or pruned next
    pruning         leaving out of a text what the file cannot use
    job, channel    asking the wheelfactory process for a step, or for room to run a whole command
    execution       running a command, and measuring it
    parallel_distutils      a hook in the build's Python, so that setuptools uses every core
    relay           the HTTP proxy through which a build asks for its downloads
    headers         which installed headers a compile read
"""
