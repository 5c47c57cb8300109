"""What all drawings share: the palette, safe labels, and turning DOT source into a picture."""

from __future__ import annotations

import html
import shutil
from pathlib import Path
from typing import Any

import graphviz

# After Okabe and Ito. Colors differ in lightness, and shape or text says the same again.
INK, GRAY, RULE = "#1a1a1a", "#666666", "#b8b8b8"
BLUE, ORANGE, RUST, PURPLE = "#0072b2", "#e69f00", "#b34700", "#a0467a"
PALE_GRAY, PALE_BLUE, PALE_ORANGE, PALE_YELLOW = "#ececec", "#d6ebf8", "#ffe3cc", "#fdf6d0"
FONT = "Helvetica,Arial,sans-serif"
_LONGEST_NAME = 200


class Drawing(graphviz.Digraph):
    """A `graphviz.Digraph` that also renders where there is no `dot`, through pygraphviz."""

    def __repr__(self) -> str:
        return "<a drawing; give mg.draw a path to save it>"

    def pipe(self, format: str | None = None, *args: Any, **options: Any) -> Any:
        """Return the picture as bytes, or as text if given an `encoding`."""
        if shutil.which("dot"):
            return super().pipe(format, *args, **options)
        try:
            import pygraphviz
        except ImportError as error:
            raise ImportError(
                "Rendering a drawing needs Graphviz. Either put its `dot` program on the PATH "
                "(apt install graphviz, brew install graphviz), or, in your clone of minigrad, "
                'run: pip install ".[render]". A path that ends in .dot needs neither.'
            ) from error
        graph = pygraphviz.AGraph(string=self.source)
        picture = graph.draw(
            format=format or self.format, prog=options.get("engine") or self.engine
        )
        return picture.decode(options["encoding"]) if options.get("encoding") else picture

    def _render(self, engine: str, format: str, filepath: str, **options: Any) -> str:
        """Write the picture for `render` and `view`, which have saved the source in `filepath`."""
        if shutil.which("dot"):
            return graphviz.render(engine, format, filepath, **options)
        path = Path(options["outfile"] or f"{filepath}.{format}")
        if options["raise_if_result_exists"] and path.exists():
            raise graphviz.FileExistsError(f"{path} exists already.")
        path.write_bytes(self.pipe(format, engine=engine))
        return str(path)


def new_drawing(**attributes: str) -> Drawing:
    """Start a drawing in the house style."""
    font = {"fontname": FONT, "fontcolor": INK}
    return Drawing(
        graph_attr={**font, "fontsize": "12", "pad": "0.15", **attributes},
        node_attr={**font, "fontsize": "13", "color": INK},
        edge_attr={**font, "fontsize": "12", "color": GRAY, "arrowsize": "0.7"},
    )


def escape(text: object) -> str:
    """Make any text safe inside one of Graphviz's HTML-like labels."""
    text = str(text)
    text = text if len(text) <= _LONGEST_NAME else text[:_LONGEST_NAME] + "…"
    lines = ("".join(c if c.isprintable() else " " for c in line) for line in text.splitlines())
    # Graphviz expands \N and the like even here, and refuses an element with no text.
    return "<br/>".join(html.escape(line or " ").replace("\\", "\\\\") for line in lines) or " "


def font(markup: str, color: str = INK, size: int = 13) -> str:
    """Set markup in a color and a size."""
    return f'<font color="{color}" point-size="{size}">{markup}</font>'


def table(rows: list[str], padding: int = 1, spacing: int = 0, attributes: str = "") -> str:
    """Stack rows of `<td>` cells."""
    body = "".join(f"<tr>{row}</tr>" for row in rows)
    sizes = f'cellspacing="{spacing}" cellpadding="{padding}"'
    return f'<table border="0" {sizes}{attributes}>{body}</table>'


def caption(keys: list[str], notes: list[str]) -> str:
    """Return the label under a drawing: a row of `<td>` keys, then a line for each note."""
    rows = [table(["".join(keys)], padding=3, spacing=5)] if keys else []
    rows += [font(escape(note), GRAY, 12) for note in notes]
    return f"<{table([f'<td>{row}</td>' for row in rows])}>" if rows else ""
