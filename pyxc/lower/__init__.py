"""From ATen calls to StableHLO: lowerings, rewrites for each target, and emission."""
