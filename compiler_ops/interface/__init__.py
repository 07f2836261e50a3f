"""What users call: `Operator` and its eager calls, `NetBuilder` and `Program`."""
