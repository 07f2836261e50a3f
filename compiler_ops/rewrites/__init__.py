"""Graph passes and special schedules, which know the built-in operators.

Importing a subpackage registers what it holds: `passes` for every target, and each of the others
for the targets whose `Backend` names it.
"""
