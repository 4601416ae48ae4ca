"""A board, and how one method or metric runs on a few of its samples."""
