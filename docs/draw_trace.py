"""Draws a trace for the manual: draw_trace.py TRACE.json PICTURE"""

import json
import sys
from pathlib import Path

import matplotlib.pyplot as plt

events = json.loads(Path(sys.argv[1]).read_text())["traceEvents"]
plt.rcParams.update({"svg.fonttype": "none", "font.size": 9})
figure, axes = plt.subplots(figsize=(9, 2.6), layout="constrained")
starts = {event["id"]: event for event in events if event["ph"] == "s"}
for event in events:
    if event["ph"] == "X" and event["name"] != "submit":
        axes.barh(event["tid"], event["dur"], 0.55, event["ts"], color="#f3c9b3", edgecolor="#d9541e")
        axes.text(event["ts"] + event["dur"] / 2, event["tid"], event["name"], ha="center", va="center")
    if event["ph"] == "f":
        start = starts[event["id"]]
        arrow = {"arrowstyle": "->", "color": "#52606d", "linewidth": 0.6}
        axes.annotate("", (event["ts"], event["tid"]), (start["ts"], start["tid"]), arrowprops=arrow)
tracks = {event["tid"]: event["args"]["name"] for event in events if event["ph"] == "M"}
axes.set_yticks(list(tracks), tracks.values())
axes.set(xlabel="microseconds", xlim=(-30, None), ylim=(len(tracks) + 0.5, 0.7))
figure.savefig(sys.argv[2])
