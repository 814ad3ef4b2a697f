"""The one model of the step: a graph of a few typical steps, which remedies rewrite and `simulate` plays."""
