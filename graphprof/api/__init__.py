"""The public verbs: the only layer that joins the others, opens many files or starts workers."""
