"""Answer the compiler wrapper: schedule each step, run it, and cache its output."""
