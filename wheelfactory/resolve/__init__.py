"""Which files go into an environment. `resolver.resolve` answers that once, with a `Lock`.

readers/     one module for each kind of file, giving a `Project`
solver/      the versions, from uv
choice/      which wheel of ours fits, and whether it is trusted
consumers/   what is done with a `Lock`: write its pins, install it, or build what it lacks
"""
