"""The fate of each row of one chunk of people. Spark's executors run this SQL on DuckDB, a chunk at a time."""
