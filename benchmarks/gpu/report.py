"""Compares the frameworks' answers and times."""

import statistics

import numpy as np

MODES = ("host", "device")
_TOLERANCES = {"float32": 1e-3, "tf32": 5e-2}  # Of the largest element.


def rows_of(measured, precision):
    """`measured[model, batch][framework]` as rows for JSON. Answers are held against the first."""
    rows = []
    for (model, batch), results in measured.items():
        answers = [result["answer"] for result in results.values() if "answer" in result]
        for framework, result in results.items():
            row = {"model": model, "batch": batch, "framework": framework}
            row |= {key: value for key, value in result.items() if key != "answer"}
            if "answer" in result:
                gap = np.abs(result["answer"] - answers[0]).max() / np.abs(answers[0]).max()
                row |= {"difference": float(gap), "agrees": bool(gap <= _TOLERANCES[precision])}
            rows.append(row)
    return rows


def is_failure(row):
    """A peer that did not run leaves a hole in the table, which is not gpusess's failure."""
    return not row.get("agrees", row["framework"] != "gpusess")


def _times(rows, mode):
    times = {}
    for row in rows:
        cell = times.setdefault((row["model"], row["batch"]), {})
        if mode in row:
            cell[row["framework"]] = row[mode]
    return times


def _speedup(cell, peers):
    best = min((cell[peer] for peer in peers if peer in cell), default=None)
    return best / cell["gpusess"] if best and "gpusess" in cell else None


def _peers(rows):
    return [name for name in dict.fromkeys(row["framework"] for row in rows) if name != "gpusess"]


def summary(rows):
    """For each mode, the figures that the project's targets are stated in."""
    figures = {}
    for mode in MODES:
        times = _times(rows, mode)
        single = [cell for (_, batch), cell in times.items() if batch == 1]
        measures = {
            "batch 1, over the best peer (target 2)": (
                single,
                _peers(rows),
                statistics.geometric_mean,
            ),
            "batch 1, over eager PyTorch (target 4)": (
                single,
                ["torch"],
                statistics.geometric_mean,
            ),
            "worst case, over the best peer (target 0.95)": (times.values(), _peers(rows), min),
        }
        for name, (cells, peers, combine) in measures.items():
            if speedups := [x for cell in cells if (x := _speedup(cell, peers))]:
                figures[f"{mode}: {name}"] = round(combine(speedups), 2)
    return figures


def table(rows):
    """Markdown, in microseconds: host to host / resident on the device."""
    frameworks = list(dict.fromkeys(row["framework"] for row in rows))
    by_mode = [_times(rows, mode) for mode in MODES]
    lines = [["model", "batch", *frameworks, "speed-up"], ["---"] * (len(frameworks) + 3)]
    for key in by_mode[0]:
        cells = [times[key] for times in by_mode]
        times = [
            " / ".join(f"{1e6 * cell[name]:.0f}" if name in cell else "-" for cell in cells)
            for name in frameworks
        ]
        speedups = [_speedup(cell, _peers(rows)) for cell in cells]
        lines.append(
            [*map(str, key), *times, " / ".join(f"{x:.2f}" if x else "-" for x in speedups)]
        )
    text = ["Microseconds per call: host to host / resident on the device", ""]
    text += [f"| {' | '.join(line)} |" for line in lines]
    return "\n".join([*text, "", *(f"- {name}: {x}" for name, x in summary(rows).items())])
