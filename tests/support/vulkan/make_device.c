/* Creates a Vulkan device on the first GPU, and keeps it for argv[1] milliseconds. Like an inference runtime, it goes
   on without one if that fails. It declares the few types that it needs, so no Vulkan headers are required. */
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

struct instance_info { int type; void *next; uint32_t flags; void *application; void *unused[4]; };
struct queue_info { int type; void *next; uint32_t flags, family, count; const float *priorities; };
struct device_info { int type; void *next; uint32_t flags, queue_count; struct queue_info *queues; void *unused[5]; };

typedef void *(*find_function)(void *, const char *);
typedef int (*create_instance)(struct instance_info *, void *, void **);
typedef int (*list_gpus)(void *, uint32_t *, void **);
typedef int (*create_device)(void *, struct device_info *, void *, void **);

static int make_device(void) {
    void *loader = dlopen("libvulkan.so.1", RTLD_NOW), *instance, *gpu, *device;
    if (!loader) return 0;
    find_function find = (find_function)dlsym(loader, "vkGetInstanceProcAddr");
    struct instance_info about = {.type = 1};
    create_instance start = (create_instance)find(NULL, "vkCreateInstance");
    if (!start || start(&about, NULL, &instance)) return 0;
    uint32_t count = 1;
    if (((list_gpus)find(instance, "vkEnumeratePhysicalDevices"))(instance, &count, &gpu) < 0 || !count) return 0;
    if (getenv("ONLY_LOOK")) return 0;
    float priority = 1;
    struct queue_info queue = {.type = 2, .count = 1, .priorities = &priority};
    struct device_info wanted = {.type = 3, .queue_count = 1, .queues = &queue};
    return !((create_device)find(instance, "vkCreateDevice"))(gpu, &wanted, NULL, &device);
}

int main(int count, char **words) {
    int has_device = make_device();
    usleep(count > 1 ? 1000 * atoi(words[1]) : 0);
    printf("GOPS=%d\n", has_device ? 100 : 50);
    return 0;
}
