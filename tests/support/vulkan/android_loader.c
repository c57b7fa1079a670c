/* Stands in for Android's libvulkan.so: it opens one library by the phone's name for it, and uses its HMI. */
#include <dlfcn.h>
#include <stdlib.h>

void *vkGetInstanceProcAddr(void *instance, const char *name) {
    void *driver = dlopen(getenv("STOCK") ? getenv("STOCK") : "vulkan.adreno.so", RTLD_NOW | RTLD_LOCAL);
    void *(**module)(void *, const char *) = driver ? dlsym(driver, "HMI") : NULL;
    return module ? (*module)(instance, name) : NULL;
}
