"""Strings, hashes, tables and Example parsing. A string is `bytes` in an array of objects."""
