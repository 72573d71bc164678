"""XML that costs no more than its length: no entities of its own, no defaults, and no namespaces spelt out."""

from xml.etree import ElementTree
from xml.parsers import expat

from danlu.vision.datasets._text import read_text

_DEEPEST = 64


def read_xml(path: str) -> ElementTree.Element:
    """The elements and their text. Tags lose their prefixes."""
    parser, builder, depth = expat.ParserCreate(), ElementTree.TreeBuilder(), 0

    def start(tag: str, attributes: dict[str, str]) -> None:
        nonlocal depth
        if (depth := depth + 1) > _DEEPEST:
            raise ValueError(f"{path}, line {parser.CurrentLineNumber}: it is nested more than {_DEEPEST} deep.")
        builder.start(tag.rpartition(":")[2], attributes)

    def end(tag: str) -> None:
        nonlocal depth
        depth -= 1
        builder.end(tag.rpartition(":")[2])

    def refuse(name: str, *details: object) -> None:
        raise ValueError(
            f"{path}, line {parser.CurrentLineNumber}: {name[:100]!r} is an entity or a default of a DOCTYPE, which "
            "could expand without end. Write its text in its place."
        )

    parser.buffer_text = True
    parser.StartElementHandler, parser.EndElementHandler, parser.CharacterDataHandler = start, end, builder.data
    parser.EntityDeclHandler = parser.AttlistDeclHandler = parser.SkippedEntityHandler = refuse
    try:
        parser.Parse(read_text(path).strip(), True)
    except expat.ExpatError as error:
        raise ValueError(f"{path} is not well-formed XML: {error}.") from None
    return builder.close()
