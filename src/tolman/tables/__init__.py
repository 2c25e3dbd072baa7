"""Tables as people save them: CSV, TSV, JSON Lines, Parquet and data frames.

Nothing here knows what the rows mean.
"""
