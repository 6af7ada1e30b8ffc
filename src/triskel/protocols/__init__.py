"""Three-party protocols, written once for all parties as steps in a `Script`, with no I/O.

A secret is x = a + b + c in a ring. Left holds (a, c), right holds (b, c) and the dealer holds
(a, b). So left and right know c, and the dealer knows e = a + b. Costs in the docstrings are bits
sent by all parties for one element of a k-bit ring. Rounds leave out the dealer's messages where
these can travel ahead, which they can whenever an earlier step is under way.
"""
