"""Writing XML."""

from pathlib import Path
from xml.etree.ElementTree import Element, ElementTree, SubElement, indent

import numpy as np

from orbitwin.runtime import store


def add(parent: Element, tag: str, /, **attributes: object) -> Element:
    words = {
        key: " ".join(map(str, np.ravel(np.array(value)).tolist()))
        for key, value in attributes.items()
    }
    return SubElement(parent, tag, words)


def save_xml(root: Element, path: Path) -> Path:
    indent(root)
    with store.replacing(path) as partial:
        ElementTree(root).write(partial, "utf-8", xml_declaration=True)
    return path
