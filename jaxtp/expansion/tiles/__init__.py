"""The 1/n term on many rows, a tile of the matrices at a time."""
