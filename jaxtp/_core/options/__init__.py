"""Each option, described once for the functions, the settings file and the flags.

Nothing here imports JAX, so that `--help` is quick.
"""
