"""results/manifest.json, which links each table to its code, settings, weights and sources."""

from pathlib import Path
from typing import Any

from dyadcast.io.atomic import write_json
from dyadcast.pipeline.records import TABLE_PATTERNS, Record, Records

MANIFEST = "manifest.json"


def write_manifest(results: Path) -> None:
    """Write the manifest from the records, unless `results` has no recorded table."""
    records = Records(results)
    steps: dict[str, Record] = {}
    tables = {}
    for path in sorted(path for pattern in TABLE_PATTERNS for path in results.glob(pattern)):
        name = records.get_name(path)
        if lineage := _collect_lineage(name, records, steps):
            tables[name] = _summarise_lineage(name, lineage, records)
    if tables:
        write_json(results / MANIFEST, {"tables": tables, "steps": dict(sorted(steps.items()))})


def _collect_lineage(table: str, records: Records, cache: dict[str, Record]) -> dict[str, Record]:
    """Return the records of `table` and its transitive inputs, and add them to `cache`."""
    lineage, queue = {}, [table]
    while queue:
        name = queue.pop()
        if name in lineage:
            continue
        record = cache.get(name) or records.read_record(name)
        if "sha256" in record:
            lineage[name] = cache[name] = record
            queue += record["inputs"]
    return dict(sorted(lineage.items()))


def _summarise_lineage(table: str, lineage: dict[str, Record], records: Records) -> dict[str, Any]:
    code: dict[str, set[str]] = {}  # the code versions, by rule
    weights: dict[str, str] = {}
    sources: dict[str, str] = {}
    for name, step in lineage.items():
        code.setdefault(step["rule"], set()).add(step["code"])
        is_model = name.startswith("models/")
        weights |= {name: step["sha256"]} if is_model else step["weights"]
        sources |= step["sources"]
    steps = lineage.values()
    return {
        "sha256": lineage[table]["sha256"],
        "inputs_unchanged": all(records.has_same_inputs(step, step["inputs"]) for step in steps),
        "config": lineage[table]["config"],
        "versions": lineage[table]["versions"],
        "code": {rule: sorted(hashes) for rule, hashes in code.items()},
        "weights": weights,
        "sources": sources,
        "steps": list(lineage),
    }
