"""The part that runs inside a build, on the target's Python: 3.8 syntax, the standard library only.

project's build -> launcher -> ccache -> (on a miss) gate -> compiler
"""
