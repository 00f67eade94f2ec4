"""Fail if any modules import each other in a circle, even for types or inside functions.

import-linter's layers order the folders; this covers the modules within a folder too.
"""

import sys
from graphlib import CycleError, TopologicalSorter

import grimp

graph = grimp.build_graph("plotllm", cache_dir=None)
try:
    TopologicalSorter(
        {each: graph.find_modules_directly_imported_by(each) for each in graph.modules}
    ).prepare()
except CycleError as error:
    sys.exit("these modules import each other in a circle: " + " -> ".join(reversed(error.args[1])))
print(f"no import circles among {len(graph.modules)} modules")
