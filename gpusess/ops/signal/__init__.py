"""Fourier transforms and audio ops."""
