"""The values that flow through a pipeline, and the Turn that records them."""
