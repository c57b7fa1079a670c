/* Stands in for a driver for Android: it exports only HMI. lavapipe, as libsoftware.so, does the work. Like a GPU's
   driver, it maps the GPU's memory when a device is created; here that is a plain file. */
#include <dlfcn.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>

static void *find(void *instance, const char *name) {
    void *(*real)(void *, const char *) = dlsym(dlopen("libsoftware.so", RTLD_NOW), "vk_icdGetInstanceProcAddr");
    if (!strcmp(name, "vkCreateDevice")) mmap(NULL, 1, PROT_READ, MAP_SHARED, open("dev/kgsl-3d0", O_RDONLY), 0);
    return real(instance, name);
}

void *(*HMI)(void *, const char *) = find;
