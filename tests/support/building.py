"""Builds as a worker makes them, without a coordinator."""

import threading

from workers.agent.masking import redactor_for
from workers.build.blame import Builder
from workers.build.toolchain import find_toolchain
from workers.common.blobs import BlobStore
from workers.protocol import BuildOrder, Recipe


def recipe_of(project, run="", timeout_s=60, **more):
    return Recipe(repo=str(project.path), commit=project.git("rev-parse", "HEAD"), run=run, timeout_s=timeout_s, **more)


def builder_for(recipe, folder, **more):
    order, blobs = BuildOrder(recipe=recipe, target="host", **more), BlobStore(folder / "blobs")
    (folder / "scratch").mkdir(exist_ok=True)
    return Builder(
        order,
        find_toolchain("host"),
        scratch=folder / "scratch",
        mirrors=folder / "mirrors",
        blobs=blobs,
        store=lambda path: blobs.add([path.read_bytes()]),
        redactor=redactor_for(order, "the worker's token"),
        cancel=threading.Event(),
        progress=print,
    )
