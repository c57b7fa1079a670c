"""Stands in for `onnxruntime_perf_test`, which no package has: its flags and summary, around the real library."""

import argparse
import os
import time

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnxruntime


def main():
    parser = argparse.ArgumentParser()
    for flag in ("-m", "-e", "-i", "-p", "-S", "--plugin_ep_libs", "--plugin_eps", "--plugin_ep_options"):
        parser.add_argument(flag)
    for flag in ("-r", "-x"):
        parser.add_argument(flag, type=int, default=0)
    for flag in ("-I", "-v"):
        parser.add_argument(flag, action="store_true")
    parser.add_argument("model")
    flags = parser.parse_args()

    onnxruntime.disable_telemetry_events()
    settings = onnxruntime.SessionOptions()
    settings.log_severity_level, settings.intra_op_num_threads = 0 if flags.v else 2, flags.x
    if flags.p:
        settings.enable_profiling, settings.profile_file_prefix = True, flags.p
    if flags.plugin_ep_libs:
        onnxruntime.register_execution_provider_library(*flags.plugin_ep_libs.split("|"))
        devices = [one for one in onnxruntime.get_ep_devices() if one.ep_name == flags.plugin_eps]
        settings.add_provider_for_devices(devices[:1], dict(one.split("|") for one in flags.plugin_ep_options.split()))

    began = time.perf_counter()
    session = onnxruntime.InferenceSession(flags.model, settings)
    print(f"Session creation time cost: {time.perf_counter() - began:g} s")
    inputs = {one.name: np.ones(one.shape, "f") for one in session.get_inputs()}
    session.run(None, inputs)
    began = time.perf_counter()
    for _ in range(flags.r):
        session.run(None, inputs)
    print(f"Average inference time cost total: {1000 * (time.perf_counter() - began) / flags.r:f} ms")


if __name__ == "__main__":
    main()
