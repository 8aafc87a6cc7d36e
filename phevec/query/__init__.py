"""The views and functions of sql/, on Spark and in process."""
