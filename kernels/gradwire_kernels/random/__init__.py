"""Counter-based randomness: each random number is a pure function of a key and a position."""
