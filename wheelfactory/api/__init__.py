"""wheelfactory as a library: values in, values out. It prints nothing and never exits."""

import logging

# Without a handler of its own, `logging` would print warnings in a program that set none up.
logging.getLogger("wheelfactory").addHandler(logging.NullHandler())
