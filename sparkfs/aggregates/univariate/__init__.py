"""Per-feature states: histograms, moments, level counts and checksums."""
