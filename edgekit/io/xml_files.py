"""XML label files, read without expanding entities."""

from pathlib import Path
from xml.etree.ElementTree import Element, ParseError

from defusedxml import ElementTree

from edgekit_runtime import EdgekitError

from .files import check_file


def read_xml(path: Path) -> Element:
    check_file(path)
    try:
        return ElementTree.parse(path).getroot()
    except (ParseError, ValueError, LookupError) as error:
        raise EdgekitError(f"{path}: not valid XML: {error}") from None


def child_text(element: Element, tag: str) -> str:
    text = element.findtext(tag)
    if text is None:
        raise KeyError(tag)
    return text
