"""Builders of the toy projects, wheels and servers that tests run on."""
