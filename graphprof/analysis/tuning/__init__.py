"""What `tune` tries, and what it hands back."""
