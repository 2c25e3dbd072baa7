"""Many runs: several `seeds`, a search for settings (`tune/`), and statistics (`compare/`).

`executors/` trains the runs of the first two, in local processes or on a Ray cluster.
"""
