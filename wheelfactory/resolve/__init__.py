"""Which files go into an environment. `resolver.resolve` answers that once, with a `Lock`.

    readers/   one module for each kind of file, giving a `Project`
    solver/    the versions, from uv
    choice/    which wheel of ours fits, and whether it is trusted

`export`, `install` and `builds` only consume a `Lock`.
"""
