"""The columnar Trace, a reader for each format, and clock logs."""
