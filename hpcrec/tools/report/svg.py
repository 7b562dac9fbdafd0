"""Line and bar charts as SVG that stands alone, with no script, font or style sheet."""

import math
from collections.abc import Callable
from html import escape
from typing import Literal, NamedTuple

Point = tuple[float, float]
Ticks = dict[float, str]
Axis = Literal["fitted", "from zero", "percent"]

COLOURS = (
    "#2563eb", "#e8710a", "#0d9467", "#d6336c", "#7c4dcc",
    "#0e9fc0", "#a8860b", "#6b7280", "#8a4b2a", "#6aa818",
)  # fmt: skip
_DASHES = ("none", "6 3", "2 3")
_WIDTH, _LEFT, _RIGHT, _TOP, _BOTTOM = 480, 58, 462, 40, 240
_CHARACTER, _LINE = 6.6, 18  # The room that text takes.
_MOST_MARKERS = 30
_GRID, _FAINT = "#e5e7eb", "#6b7280"


class Series(NamedTuple):
    label: str
    points: list[Point]
    look: int | None  # Picks the colour and the dashes. None is a faint guide.


def line_chart(
    title: str, x_label: str, series: list[Series], x_ticks: Ticks | None, y_axis: Axis
) -> str:
    xs, ys = zip(*(point for one in series for point in one.points), strict=True)
    x_ticks, y_ticks = x_ticks or _round_ticks(xs, "fitted"), _round_ticks(ys, y_axis)
    x_at, y_at = _scale(x_ticks, _LEFT + 8, _RIGHT - 8), _scale(y_ticks, _BOTTOM, _TOP)
    parts = [_text((_LEFT + _RIGHT) / 2, _BOTTOM + 35, x_label, "middle", _FAINT)]
    for value, text in y_ticks.items():
        parts.append(_path([(_LEFT, y_at(value)), (_RIGHT, y_at(value))], f'stroke="{_GRID}"'))
        parts.append(_text(_LEFT - 6, y_at(value) + 4, text, "end", _FAINT))
    parts += [_text(x_at(x), _BOTTOM + 17, text, "middle", _FAINT) for x, text in x_ticks.items()]
    for one in series:
        points = [(x_at(x), y_at(y)) for x, y in one.points]
        marked = points if one.look is not None and len(points) <= _MOST_MARKERS else []
        dots = "".join(f'<circle cx="{x:.1f}" cy="{y:.1f}" r="2.5"/>' for x, y in marked)
        parts.append(
            f'<g fill="{colour(one.look)}"><title>{escape(one.label)}</title>'
            f"{_path(points, _stroke(one.look))}{dots}</g>"
        )
    keys = {one.label: _stroke(one.look) for one in series}
    return _figure(title, parts, keys, _BOTTOM + 58)


def bar_chart(title: str, bars: list[tuple[str, dict[str, float]]], unit: str) -> str:
    """Each bar has a label, and the lengths of its named pieces."""
    longest = max(sum(pieces.values()) for _, pieces in bars) or 1
    names = list(dict.fromkeys(name for _, pieces in bars for name in pieces))
    names = [name for name in names if any(pieces.get(name) for _, pieces in bars)]
    parts, y = [], _TOP + 6
    for label, pieces in bars:
        parts.append(_text(14, y, _shortened(label)))
        x = 14.0
        for look, name in enumerate(names):
            length = pieces.get(name, 0)
            width = (_RIGHT - 80) * length / longest
            parts.append(
                f'<rect x="{x:.1f}" y="{y + 5}" width="{width:.1f}" height="12" '
                f'fill="{colour(look)}"><title>{escape(name)}: {length:.3g} {unit}</title></rect>'
            )
            x += width
        parts.append(_text(x + 6, y + 15, f"{sum(pieces.values()):,.1f} {unit}", fill=_FAINT))
        y += 34
    keys = {name: f'stroke="{colour(look)}" stroke-width="10"' for look, name in enumerate(names)}
    return _figure(title, parts, keys, y + 8)


def colour(look: int | None) -> str:
    return "#9ca3af" if look is None else COLOURS[look % len(COLOURS)]


def _stroke(look: int | None) -> str:
    dashes = "4 4" if look is None else _DASHES[look // len(COLOURS) % len(_DASHES)]
    return f'stroke="{colour(look)}" stroke-width="1.6" stroke-dasharray="{dashes}"'


def _figure(title: str, parts: list[str], keys: dict[str, str], y: float) -> str:
    """Adds the title, and from `y` down a legend of labels and their strokes."""
    x, legend = 14.0, []
    for label, stroke in keys.items():
        width = 34 + _CHARACTER * len(_shortened(label))
        if x > 14 and x + width > _WIDTH:
            x, y = 14, y + _LINE
        legend += [
            _path([(x, y - 4), (x + 16, y - 4)], stroke),
            _text(x + 21, y, _shortened(label)),
        ]
        x += width
    size = f'width="{_WIDTH}" height="{y + 12:g}"'
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_WIDTH} {y + 12:g}" {size} '
        f'role="img" aria-label="{escape(title)}" font-family="sans-serif" font-size="11">'
        f'<rect {size} fill="white"/>'
        f'<text x="14" y="22" font-size="14" font-weight="bold">{escape(title)}</text>'
        f"{''.join(parts + legend)}</svg>"
    )


def _round_ticks(values: tuple[float, ...], axis: Axis) -> Ticks:
    """About five multiples of 1, 2 or 5 that enclose the values."""
    low, high = min(values) if axis == "fitted" else 0, max(values)
    whole = all(float(value).is_integer() for value in values) and axis != "percent"
    rough = max((high - low) / 5, abs(high) / 5000, whole) or 0.1
    power = 10 ** math.floor(math.log10(rough))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= rough)
    first, last = math.floor(low / step + 1e-9), math.ceil(high / step - 1e-9)
    ticks = [number * step for number in range(first, max(last, first + 1) + 1)]
    if axis == "percent":
        return {tick: f"{100 * tick:g}%" for tick in ticks}
    unit, suffix = (1e6, "M") if high >= 1e6 else (1e3, "k") if high >= 1e4 else (1, "")
    return {tick: f"{tick / unit:,g}{suffix}" if tick else "0" for tick in ticks}


def _scale(ticks: Ticks, start: float, end: float) -> Callable[[float], float]:
    low, high = min(ticks), max(ticks)
    return lambda value: start + (end - start) * (value - low) / (high - low)


def _path(points: list[Point], stroke: str) -> str:
    corners = " ".join(f"{x:.1f},{y:.1f}" for x, y in points)
    return f'<polyline points="{corners}" fill="none" {stroke}/>'


def _text(x: float, y: float, text: str, anchor: str = "start", fill: str = "#111827") -> str:
    place = f'x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}"'
    return f'<text {place} fill="{fill}">{escape(text)}</text>'


def _shortened(label: str) -> str:
    most = int((_WIDTH - 48) / _CHARACTER)
    return label if len(label) <= most else f"{label[: most // 2 - 1]}…{label[-most // 2 :]}"
