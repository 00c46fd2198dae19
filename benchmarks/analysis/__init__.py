"""From the numbers of runs to verdicts, text and pictures."""
