"""Calls for the models of other libraries. Each subpackage imports the library that it serves."""
