"""Python source that runs on the released commit, and so uses that commit's names."""

PRINT_FORMAT = "import callup_chassis.formats as formats; print(formats.FORMAT, formats.__file__)"

# The last task adopts a spare, so its directory is behind a symlink.
PREPARE_PAIRS = """
import asyncio, json, sys
from pathlib import Path
from callup_contracts.frames import Task
from callup_runtime.folder import Folder
from callup_runtime.pairs import Pairs

async def main():
    folder = Folder(Path(sys.argv[1]))
    folder.create()
    pairs, tasks = Pairs(folder), list(map(Task.model_validate, json.loads(sys.argv[2])))
    for task in tasks:
        pair = pairs.find(task)
        if task is tasks[-1]:
            await pairs.prepare(spare := pairs.spare(task))
            await pairs.adopt(spare, pair)
        await pairs.prepare(pair)
        print(pair.directory)

asyncio.run(main())
"""
