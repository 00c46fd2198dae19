"""All else in the complete scripts: flags, envs, spaces, files, signals and devices."""
