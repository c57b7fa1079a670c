"""The runtime for any Android app, with user-defined metrics."""

from workers.runtimes import AppOptions, AppRuntime, Case, Output, Reading


class AndroidApp(AppRuntime):
    """Reads metrics from an activity's logcat, or from an instrumentation's results."""

    def cases(self, options: AppOptions) -> list[Case]:
        return options.cases()

    def read(self, options: AppOptions, output: Output) -> Reading:
        self.check_ending(options, output)
        if options.instrumentation:
            return options.reading(output.stdout, output.logcat, answer_in=f"{output.stdout}\n{output.logcat}")
        return options.reading(output.stdout, answer_in=output.stdout)
