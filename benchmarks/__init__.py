"""The harness: compare, report, record, peers and presets."""
