"""Runs a traced graph: differentiates it, fuses it into steps, and runs those in tiles."""
