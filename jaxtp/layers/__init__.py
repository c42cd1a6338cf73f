"""The kinds of layer, and the one fold over them."""
