"""The errors of Vulkan and OpenCL, by the names that any tool prints."""

from workers.logs.signatures import ANY, group

# Programs survive many of these errors, such as a failure to pin memory. After these words they have not.
_ENDINGS = (r"what\(\):", "exception of type", "error loading model")

SIGNATURES = [
    *group(
        "gpu_feature_missing",
        cause=[r"Error(?:Feature|Extension)NotPresent"],
        hint=[r"VK_ERROR_(?:FEATURE|EXTENSION)_NOT_PRESENT"],
    ),
    *group("gpu_device_lost", fatal=[r"DeviceLostError", r"ErrorDeviceLost", r"VK_ERROR_DEVICE_LOST"]),
    *group(
        "out_of_memory",
        cause=[r"CL_(?:OUT_OF_HOST_MEMORY|MEM_OBJECT_ALLOCATION_FAILURE)"],
        fatal=[rf"{start}{ANY}ErrorOutOf(?:Device|Host)Memory" for start in _ENDINGS],
        hint=[r"VK_ERROR_OUT_OF_(?:DEVICE|HOST)_MEMORY", r"CL_INVALID_BUFFER_SIZE"],
    ),
    *group(
        "no_device",
        hint=[
            r"vk::createInstance\w{0,9}: Error(?:IncompatibleDriver|InitializationFailed)",
            r"VK_ERROR_INCOMPATIBLE_DRIVER",
            rf"clGetPlatformIDs{ANY} -1001\b",
        ],
    ),
    *group(
        "crash",
        "The GPU driver could not compile a shader. Try another driver or backend.",
        cause=[
            r"createComputePipeline: Error",
            r"ggml_(?:opencl: kernel compile error|vulkan: Compute pipeline creation failed)",
        ],
    ),
]
