"""How the targets come from f, a file for each kind."""
