"""What a reader would call a fault in a figure's layout."""

from itertools import combinations


def faults(figure):
    """Texts and legends that leave the figure or overprint each other."""
    figure.draw_without_rendering()
    parts = [*figure.texts, *figure.legends]
    for axes in figure.axes:
        parts += [axes.title, axes.xaxis.label, axes.yaxis.label]
        parts += [text for text in axes.texts if text.get_rotation() == 0]
        for axis in (axes.xaxis, axes.yaxis):
            low, high = sorted(axis.get_view_interval())
            ticks = [*axis.get_major_ticks(), *axis.get_minor_ticks()]
            parts += [tick.label1 for tick in ticks if tick.get_visible() and low <= tick.get_loc() <= high]
            parts.append(axis.offsetText)
    boxes = [
        (p, p.get_window_extent())
        for p in parts
        if p.get_visible() and (not hasattr(p, "get_text") or p.get_text())
    ]
    frame = figure.bbox.padded(1)
    outside = [p for p, box in boxes if not (frame.contains(*box.min) and frame.contains(*box.max))]
    return outside + [(p, q) for (p, a), (q, b) in combinations(boxes, 2) if a.padded(-1).overlaps(b)]
