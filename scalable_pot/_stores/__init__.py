"""The stores on disk or in a bucket: their formats, the workspace and the lease."""
