"""MkDocs' hooks: the README is the front page, and mathematics becomes MathML, so the site needs no network."""

import html
import re
from pathlib import Path

from latex2mathml.converter import convert
from mkdocs.config.defaults import MkDocsConfig
from mkdocs.exceptions import PluginError
from mkdocs.structure.files import File, Files

_ROOT = Path(__file__).resolve().parents[1]
_FORMULA = re.compile(r'<(span|div) class="arithmatex">\\[(\[](.*?)\\[)\]]</\1>', re.DOTALL)


def on_files(files: Files, config: MkDocsConfig) -> Files:
    readme = (_ROOT / "README.md").read_text(encoding="utf-8")
    files.append(File.generated(config, "index.md", content=readme.replace("](docs/", "](")))
    for name in ("LICENSE", "CITATION.cff"):
        files.append(File.generated(config, name, abs_src_path=str(_ROOT / name)))
    return files


def on_page_content(content: str, **_: object) -> str:
    return _FORMULA.sub(_as_mathml, content)


def _as_mathml(formula: re.Match[str]) -> str:
    mathml = convert(html.unescape(formula[2]), display="block" if formula[1] == "div" else "inline")
    if unknown := re.search(r"\\[A-Za-z]+", mathml):
        raise PluginError(f"Cannot render {unknown[0]} in {formula[2]}")
    return mathml
