"""The steps that a program's graph is lowered to, for any engine to compile."""
