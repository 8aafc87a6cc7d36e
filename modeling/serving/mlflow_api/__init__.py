"""Every call to MLflow. Nothing outside this package imports it."""
