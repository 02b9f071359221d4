"""What `tilecast demo` runs: a seeded ResNet-50, its inputs, and the comparison with a reference."""
