"""One side of a comparison: the head, the base, a baseline or a reference."""

from dataclasses import dataclass

from workers.device.flashing import model_folder
from workers.protocol import Cell, File, Role, Tree


@dataclass(frozen=True)
class Variant:
    """One side of a comparison, with its build and input files.

    `name` is used in the JSON, and `title` in sentences.
    """

    role: Role
    name: str
    cell: Cell
    tree: Tree
    files: dict[str, File]

    @property
    def title(self) -> str:
        return self.name if self.role == "reference" else f"the {self.name}"

    @property
    def paths(self) -> list[str]:
        return [*(file.path for file in self.tree.files), *self.tree.links]

    def folder_of(self, option: str) -> str:
        return model_folder(self.role, option)

    def same_inputs(self, other: "Variant") -> bool:
        ours, theirs = ((one.tree.digest, one.files, one.cell.params) for one in (self, other))
        return ours == theirs
