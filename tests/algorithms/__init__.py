"""What the complete scripts learn, and by which formulas."""
