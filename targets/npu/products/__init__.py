"""What the generators for all matrix units share: reading a product, and formulas on its tiles."""
