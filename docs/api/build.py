"""Write this folder's pages from the docstrings, with Griffe and griffe2md.

python docs/api/build.py            write them
python docs/api/build.py --check    only check that they are current

Either fails if a public name has no docstring, or if Griffe finds a fault in one, such as an argument that does not
exist. Griffe reads the source without importing it, so no extra is needed.
"""

import logging
import re
import sys
import tomllib
from logging.handlers import BufferingHandler
from pathlib import Path

import griffe
import griffe2md

FOLDER = Path(__file__).parent
# Each page has the exported names that are defined under these modules, in this order.
PAGES = {
    "tabular": (
        "Tabular models",
        "mtirl_algos",
        "model.fitting model.model model evaluation.heldout evaluation reporting",
    ),
    "trainers": ("Trainers", "mtirl_algos", "trainers.mce trainers.airl.trainer trainers.meta trainers"),
    "demonstrations": ("Demonstrations and experiments", "mtirl_algos", "experts.demonstrate data experts experiments"),
    "environments": ("Environments", "mtirl_envs", "gridworld car maze robots"),
    "engine": ("The tabular engine", "mtirl_algos.tabular", "planning"),
}
MEMBERS = tomllib.loads((FOLDER / "members.toml").read_text(encoding="utf-8"))
PARSING = {"returns_multiple_items": False, "returns_named_value": False, "warn_missing_types": False}
SECTIONS = griffe2md.prepare_env().get_template("docstring.md.jinja")
LOG = logging.getLogger("griffe")
NOTE = "<!-- Written by build.py from the docstrings. Edit those, and run: python docs/api/build.py -->\n"


def exported(module):
    """`module`'s public names. A stub for lazy loading lists them as imports."""
    names = module.exports or [name for name, one in module.members.items() if one.is_alias]
    found = [module[name] for name in names if module[name].target_path.startswith(module.package.name)]
    return [one for one in found if not one.is_module]


def signature(thing):
    """As it is called, with a line for each argument if one line is too long. The types stand with the arguments."""
    words = []
    for one in thing.parameters:
        if one.kind is griffe.ParameterKind.keyword_only and not any(word[0] == "*" for word in words):
            words.append("*")
        if stars := {"variadic positional": "*", "variadic keyword": "**"}.get(one.kind.value):
            words.append(stars + one.name)
        elif one.name not in ("self", "cls"):
            words.append(one.name if one.default is None else f"{one.name}={one.default}".replace("'", '"'))
    line = f"{thing.name}({', '.join(words)})"
    return line if len(line) <= 100 else f"{thing.name}(\n{''.join(f'    {word},\n' for word in words)})"


def docstring_of(thing):
    """Its own or, as in `help()`, that of the method that it overrides."""
    bases = thing.parent.mro() if thing.parent.is_class else []
    versions = [thing, *(base[thing.name] for base in bases if thing.name in base.members)]
    return next((one.docstring for one in versions if one.docstring), None)


def entry(thing, title, level):
    if not (docstring := docstring_of(thing)):
        LOG.warning("%s has no docstring", thing.path)
        return ""
    # Griffe takes only the plural for code.
    docstring.value = docstring.value.replace("\nExample:\n", "\nExamples:\n")
    text = SECTIONS.render(griffe2md.prepare_context(thing), obj=thing, docstring_sections=docstring.parsed)
    # Types and attributes would link to anchors that only a site generator makes.
    text = re.sub(r"</?code>", "`", re.sub(r"\[([\w*]+)\]\(#[^)]*\)", r"\1", text))
    text = re.sub(r"\n{3,}", "\n\n", re.sub(r"(?m)^-  ?– ", "- ", text)).strip()
    # Only `fit` and `load_model` make a Model.
    call = "" if thing.is_attribute or title == "Model" else f"```py\n{signature(thing)}\n```\n\n"
    return f"{'#' * level} `{title}`\n\n{call}{text}\n\n"


def pages():
    loader = griffe.GriffeLoader(search_paths=[FOLDER.parents[1]], docstring_parser="google", docstring_options=PARSING)
    for package in ("mtirl_algos", "mtirl_envs"):
        loader.load(package, try_relative_path=False)
    loader.resolve_aliases()
    index, written, placed = f"{NOTE}# API reference\n\n`help()` shows the same text in Python.\n", {}, set()
    for page, (title, path, sources) in PAGES.items():
        things, prefixes = exported(loader.modules_collection[path]), [f"{path}.{one}." for one in sources.split()]
        prefixes += [path] * (path != "mtirl_algos")
        things = {one.name: one for prefix in prefixes for one in things if one.canonical_path.startswith(prefix)}
        text = f"{NOTE}# {title}\n\nImport these from `{path}`. The [index](README.md) has every name.\n\n"
        index += f"\n## [{title}]({page}.md)\n\n| `{path}` | |\n|---|---|\n"
        for name, thing in things.items():
            placed.add(thing.path)
            text += entry(thing, name, 2)
            text += "".join(entry(thing[one], f"{name}.{one}", 3) for one in MEMBERS.get(name, []))
            summary = " ".join(thing.docstring.value.partition("\n\n")[0].split()) if thing.docstring else ""
            index += f"| [`{name}`]({page}.md#{name.lower()}) | {summary.replace('|', r'\|')} |\n"
        written[f"{page}.md"] = text.rstrip() + "\n"
    for path in {one.path for one in exported(loader.modules_collection["mtirl_algos"])} - placed:
        LOG.warning("%s is on no page. Add its module to PAGES.", path)
    return written | {"README.md": index}


if __name__ == "__main__":
    LOG.addHandler(log := BufferingHandler(sys.maxsize))
    written = pages()
    faults = [record.getMessage() for record in log.buffer]
    for name, text in written.items():
        if sys.argv[1:] != ["--check"]:
            (FOLDER / name).write_text(text, encoding="utf-8")
        elif not (FOLDER / name).exists() or (FOLDER / name).read_text(encoding="utf-8") != text:
            faults.append(f"docs/api/{name} is out of date. Run: python docs/api/build.py")
    sys.exit("\n".join(faults) or None)
