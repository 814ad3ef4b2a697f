"""rocprofv3, which writes the same records as JSON or as a database."""
