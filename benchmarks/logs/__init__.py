"""Turns logs of past decisions into demonstrations, for the demos command.

sources    finds the files, and opens each as a Log
log        what a Log offers; an .npz file as one
tables     a text file, a workbook or a Parquet file as one; with cells, all that needs pandas
cells      from the text in a table to numbers
columns    finds the columns that hold each part of a step
steps      checks those columns against the spaces, and cuts the rows into episodes
"""
