"""Finding the groups of near-identical images: a similarity join, and its connected components.

Each image is a point whose distances bound the images' from below (`search.points`). `slabs` holds
as many points as fit at a time. `seed_pairs` makes a first guess at the groups, `tree_join` finds
every other pair that the bound allows, and `near_pairs` measures them on the images. A *crowd* is
a large group: its members need not be compared with each other.
"""
