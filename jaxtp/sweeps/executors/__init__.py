"""Running a sweep's work on worker processes or on a cluster."""
