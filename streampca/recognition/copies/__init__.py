"""Finding edited copies of a picture, in three stages that each look closer at fewer pairs.

`candidates` proposes pairs from small signatures, `alignment` lays the two pictures over each
other, and `confirmation` compares the original files.
"""
