"""Stays on for a whole job: times each step, explains the slow ones, and traces what lasts or recurs."""
