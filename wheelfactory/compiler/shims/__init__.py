"""Old code on today's torch and CUDA: restore what they removed, once a compile has missed it."""
