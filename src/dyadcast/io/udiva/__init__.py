"""The UDIVA v0.5 release: finding its files, and reading and writing its annotations."""
