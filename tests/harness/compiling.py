"""Compiles small C programs and libraries inside a test."""

from .paths import program
from .runs import run


def compile_c(path, source, *flags, compiler="gcc"):
    """A name that ends in `.so` makes a library."""
    kind = ["-shared", "-fPIC"] if path.suffix == ".so" else []
    run(program(compiler), *kind, "-xc", "-", "-xnone", *flags, "-o", path, stdin_text=source)
    return path
