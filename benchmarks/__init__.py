"""The harness: whatever one does with an env, a run or a policy, apart from training.

`python -m benchmarks` lists the commands. The package is flat, because its import paths are
released and saved inside policies. A module with a leading underscore is private.
The layers follow the subjects, and imports do not all point downwards:

commands   check, report, evaluate, export, record, compare, tune, probes (with _probe_table);
           for speed: peers (with peer_runs and _short_runs), shares, gpu, graphs;
           _remake makes a file of results/ anew
search     search (trials), space (the flags to vary), presets
analysis   of envs: _findings, _advice, _checks
           of runs: summary, stats, aggregate, _caveats, _logs; drawn by plot and _panels
           of policies: _graph (what export traces)
running    of jobs: jobs, runners, execute, warm, _inputs
           of policies: _policies (loads any kind), _scripts (finds its code), _envs, random_play
           envs that it registers: pool, probe_tasks
base       common, _contract (all that is assumed of a script), _modules, _tables
"""
