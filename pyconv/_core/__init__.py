"""Geometry, layouts, types and Problem: what every back end and front end shares."""
