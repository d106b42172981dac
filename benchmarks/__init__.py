"""Speed, memory and accuracy benchmarks. docs/performance.md gives the command for each figure."""
