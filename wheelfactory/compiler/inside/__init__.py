"""The part that runs inside a build, on the target's Python: 3.8 syntax, the standard library only.

docs/compile-path.md follows a compiler call through these modules:

    agent, server   the build's first process, which answers every compiler call
    launcher        the compiler wrapper: what becomes of one call
    arguments, architectures, linking       how a command line is read and rewritten
    host, nvcc      a compile, taken apart into steps
    job             a step's way through the cache (entries), the scheduler (channel) and execution
    worker          runs one step on another node of a cluster
"""
