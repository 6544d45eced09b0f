"""Speed, memory and regret, beside peers in the same run. Run `python -m benchmarks`."""
