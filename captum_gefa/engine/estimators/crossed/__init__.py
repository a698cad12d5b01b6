"""Games that are the inner product of two encoders' vectors, each with players of its own.

Every vector of one side is a query with every vector of the other. So along GEFA's path each side
plays alone against the other's mean vector, and the other's draws add hardly any noise.
"""
