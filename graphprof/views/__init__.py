"""Results as terminal text, HTML, Perfetto and TensorBoard. Nothing here diagnoses."""
