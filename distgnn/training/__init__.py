"""The coordinator, the trainers, and what they keep on disk."""
