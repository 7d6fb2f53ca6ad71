"""The benchmarks that produce the figures of docs/performance.md and docs/results.md."""
