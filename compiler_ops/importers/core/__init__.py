"""What every importer shares.

An importer walks its model, and for each operator calls a converter from its `Table`, inside
`Net.step`. The converter adds our operators to the `Net`, and a `Scope` keeps what each of the model's
names has become.
"""
