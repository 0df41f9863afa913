"""The wire protocol of the Go library essessey."""
