"""Thin subcommands over the api layer."""
