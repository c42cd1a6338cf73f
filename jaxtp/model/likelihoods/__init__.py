"""How the targets come from f, and conditioning on them given a kernel."""
