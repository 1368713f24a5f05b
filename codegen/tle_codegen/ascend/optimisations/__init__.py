"""The passes that only make a kernel faster or smaller."""
