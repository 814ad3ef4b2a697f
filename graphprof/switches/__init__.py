"""Turn graph replay off and on again, and rewrite command lines to start with it off."""
