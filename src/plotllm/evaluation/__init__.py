"""The paper's benchmarks, judge, probe and reports."""
