"""Operators as declared: the definition, and the stages that tracing it gives."""
