"""Broadcasts, computes and reduces in one pass, a tile at a time.

One driver serves every op, dtype and shape. It follows a schedule, made once for each layout,
that names the small routines to call on each operand of a tile.
"""
