"""What arithmetic means, written once for every target.

`legaliser` walks a TIR expression and builds it from the operations of a target's `Value`. Where
the target's own operation does not give our answer for every input, `arithmetic` and `casts` mend
it, and where it has none, `functions` builds one. `c_printer` writes the result as C++.
"""
