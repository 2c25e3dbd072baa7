"""The file format, and policies as files."""
