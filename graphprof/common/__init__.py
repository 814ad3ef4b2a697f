"""What every layer shares: errors, warnings, units, staged files and the session record.

Only the record and `zstd` need a package. `graphprof run` loads the rest into Pythons that may have none.
"""
