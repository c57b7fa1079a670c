"""The workload that `benchmarks.startup` gives Workload Automation, which loads this file in its own environment."""

import re

from wa import Parameter, Workload


class Tool(Workload):
    name = "tool"
    description = "Pushes some files once, and runs `tool.sh` among them in each iteration."
    parameters = [Parameter("files", kind=list, mandatory=True)]
    pushed = False

    def initialize(self, context) -> None:
        if not Tool.pushed:  # each iteration has an instance of its own
            for path in self.files:
                self.target.push(path, self.target.working_directory, timeout=600)
            Tool.pushed = True

    def run(self, context) -> None:
        self.output = self.target.execute(f"cd {self.target.working_directory} && sh tool.sh", timeout=60)

    def update_output(self, context) -> None:
        context.add_metric("gops", float(re.search("GOPS=(.*)", self.output)[1]))
