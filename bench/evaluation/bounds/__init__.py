"""The risk and likelihood bounds of both papers, measured while a method trains."""
