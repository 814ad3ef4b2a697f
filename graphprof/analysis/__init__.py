"""Pure functions from a Trace to a Report. Nothing here prints, plots or reads files."""
