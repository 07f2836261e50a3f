"""Sums of products, such as matmuls and convolutions, computed a tile of registers at a time.

`schedules.products` recognises one by its loops, `plan` chooses its tiles, and `nest` writes them.
`sliding` has another way for convolutions, `streaming` for products with little reuse, and
`long_sums` for those with few results.
"""
