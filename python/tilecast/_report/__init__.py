"""HTML pages that work offline: a profile's report, and a sweep's Pareto plot."""
