"""Products whose kernels are written a thread's statement at a time, as no primitive of TVM's could.

`reading` finds a product's rows, columns and terms, and `factors` how each operand lies in memory.
`feeds` brings tiles of those to shared memory, `engines` multiplies them, and `totals` finishes the
results. `plan` sizes all that, and `pipeline` and `one_row` put it together, in `code`'s terms.
"""
