"""Log formats, each read into batches for the one graph builder."""
