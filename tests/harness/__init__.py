"""The commands and modules of benchmarks/."""
