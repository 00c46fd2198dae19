"""The harness: whatever one does with an env, a run or a policy, apart from training.

`python -m benchmarks` lists the commands. Each is a module here: its flags, and then calls into
the folders. No command imports another, and a folder imports only base/.

running/    starts runs and stops them: entries, jobs, their processes, clusters, searches
playing/    plays episodes with a saved policy, a rule or random actions, and finds an env's faults
analysis/   from the numbers of runs to verdicts, text and pictures
logs/       reads tables of past decisions, for demos
speed/      the throughput tests, and the runs beside other libraries
base/       flags, files, the contract with a script, and the only reader of run folders

probe_tasks and pool register envs, whose ids name them. presets holds tuned flags, and results/
the measurements that the docs quote.
"""
