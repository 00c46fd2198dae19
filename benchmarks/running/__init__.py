"""Starts runs, and stops them. From a command down to a script's process:

search, space    a study, each of whose trials is a comparison, and the flags that it varies
comparison       entries x envs x seeds, as jobs, with the questions about each env that ask.py puts
entries, jobs    a script with its flags, and one run of that in a folder of its own
inputs, released whether a folder's run still holds, and where an earlier release left it
runner, cluster  many jobs side by side, on this machine or on Dask's workers
process, launch  one job's process: the harness's end, and the program that becomes the script
"""
