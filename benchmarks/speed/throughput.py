"""The table of what `pytest benchmarks` has measured."""

from ..base.files import Json

UNIT = (
    "Each figure is transitions per second, on one thread: the batch over the median time of one "
    "gradient step, write, draw or turn of play. Vectors are CartPole's, and frames are 4x84x84."
)


def table_rows(figures: Json) -> list[list[str]]:
    rows = [["work", "input", "batch", "CPU", "CUDA"]]
    missing = "-" if figures["gpu"] else "no GPU"
    for case in figures["cases"]:
        cpu = f"{case['cpu']:,.0f}" if "cpu" in case else "-"
        cuda = f"{case['cuda']:,.0f}" if "cuda" in case else missing
        rows.append([case["work"], case["input"], f"{case['batch']:,}", cpu, cuda])
    return rows
