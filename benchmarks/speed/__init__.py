"""Measures the scripts' speed, alone and beside other libraries."""
