"""Tables as people save them: CSV, TSV, xlsx, JSON Lines, Parquet and data frames.

Nothing here knows what the rows mean.
"""
