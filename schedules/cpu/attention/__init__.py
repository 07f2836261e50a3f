"""Attention as one pass over running tiles of keys, which never stores the scores.

`schedules.attention` recognises one, `plan` chooses its tiles, and `nest` writes the loops that its
two forms share: `many_queries` has a query in each lane, and `few_queries` a key or a value.
"""
