"""The store: write-once Zarr arrays and a commit log. docs/format.md specifies it."""
