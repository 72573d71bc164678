"""A line chart over epochs as inline SVG, so that a report needs no plotting library."""

from __future__ import annotations

import html
import math

COLOURS = {"training": "#2f7ed8", "validation": "#d9661f"}
_WIDTH, _HEIGHT, _LEFT, _RIGHT, _TOP, _BOTTOM = 440, 270, 52, 424, 36, 228


def svg_chart(title: str, curves: dict[str, list[float]]) -> str:
    count = max(map(len, curves.values()))
    finite = [value for values in curves.values() for value in values if math.isfinite(value)] or [0.0]
    ticks = _ticks(min(finite), max(finite))

    def x(epoch: int) -> float:
        return round(_LEFT + (_RIGHT - _LEFT) * (epoch - 0.5) / count, 1)

    def y(value: float) -> float:
        return round(_BOTTOM - (_BOTTOM - _TOP) * (value - ticks[0]) / (ticks[-1] - ticks[0]), 1)

    parts = [_text(_LEFT, 18, title, 'font-weight="600" font-size="14"')]
    for tick in ticks:
        parts.append(f'<path d="M{_LEFT} {y(tick)}H{_RIGHT}" stroke="currentColor" opacity="0.15"/>')
        parts.append(_text(_LEFT - 6, y(tick) + 4, f"{tick:.6g}", 'text-anchor="end"'))
    stride = math.ceil(count / 10)
    parts += [
        _text(x(epoch), _BOTTOM + 16, epoch, 'text-anchor="middle"') for epoch in range(stride, count + 1, stride)
    ]
    parts.append(_text((_LEFT + _RIGHT) / 2, _BOTTOM + 34, "epoch", 'text-anchor="middle"'))
    for place, (label, values) in enumerate(reversed(curves.items())):
        colour = COLOURS[label]
        points = [(x(epoch), y(value), value) for epoch, value in enumerate(values, 1) if math.isfinite(value)]
        line = " ".join(f"{across},{down}" for across, down, _ in points)
        parts.append(f'<polyline points="{line}" fill="none" stroke="{colour}" stroke-width="2"/>')
        for across, down, value in points if count <= 50 else ():
            parts.append(f'<circle cx="{across}" cy="{down}" r="3" fill="{colour}"><title>{value:.4g}</title></circle>')
        parts.append(_text(_RIGHT - 76 * place, 18, label, f'text-anchor="end" fill="{colour}"'))
    return (
        f'<svg viewBox="0 0 {_WIDTH} {_HEIGHT}" width="{_WIDTH}" style="max-width:100%" role="img" font-size="12" '
        f'font-family="sans-serif" fill="currentColor" aria-label="{html.escape(title)}">{"".join(parts)}</svg>'
    )


def _text(x: float, y: float, text: object, attributes: str) -> str:
    return f'<text x="{x}" y="{y}" {attributes}>{html.escape(str(text))}</text>'


def _ticks(low: float, high: float) -> list[float]:
    """Multiples of 1, 2 or 5 times a power of ten that enclose the range in about five steps."""
    least = max(high - low, abs(high) * 1e-3, 1e-12) / 5 if high > low else (abs(high) or 1) / 5
    power = 10.0 ** math.floor(math.log10(least))
    step = next(factor * power for factor in (1, 2, 5, 10, 20) if factor * power >= least)
    last = math.ceil(high / step)
    return [index * step for index in range(min(math.floor(low / step), last - 1), last + 1)]
