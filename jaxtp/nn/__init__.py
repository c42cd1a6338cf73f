"""Networks: their layers, the fold over them, and their weights."""
