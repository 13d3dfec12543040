"""The short way in."""
