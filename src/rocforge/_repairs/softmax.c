// Gives torch's softmax kernels all the shared memory that they use on a 32-wide GPU.
//
// They keep one partial result there for each wavefront, and torch's host code counts 64 threads to a wavefront.
// This is loaded into every program, so it is linked with no library, and runs nothing until HIP is called.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <link.h>
#include <string.h>

// A workgroup's shared memory on every 32-wide GPU, and the partial results of the largest: 1024 threads, in float64.
enum { SHARED_LIMIT = 65536, PARTIAL_RESULTS = 1024 / 32 * 8, MAX_KERNELS = 256 };

typedef struct { unsigned x, y, z; } Size;
typedef void Register(void*, const void*, char*, const char*, unsigned, void*, void*, void*, void*, int*);
typedef int Launch(const void*, Size, Size, void**, size_t, void*);
typedef struct { const void* handle; const char* name; } Kernel;

// The loader runs one library's constructors at a time, so only one thread adds to these.
static Kernel kernels[MAX_KERNELS];
static _Atomic int count;

static int find_hip(struct dl_phdr_info* library, size_t size, void* path) {
    const char* file = strrchr(library->dlpi_name, '/');
    if (!file || !strstr(file, "libamdhip64")) return 0;
    *(const char**)path = library->dlpi_name;
    return 1;
}

// RTLD_NEXT would miss a HIP runtime that came with a Python module, and so is not in the global scope.
static void* from_hip(const char* function) {
    const char* path = "";
    return dl_iterate_phdr(find_hip, &path) ? dlsym(dlopen(path, RTLD_LAZY | RTLD_NOLOAD), function) : NULL;
}

void __hipRegisterFunction(void* modules, const void* handle, char* function, const char* name, unsigned limit,
                           void* thread, void* block, void* block_size, void* grid_size, int* warp_size) {
    static Register* _Atomic real;
    if (!real) real = from_hip("__hipRegisterFunction");
    if (strstr(name, "cunn_SoftMax") && count < MAX_KERNELS) {
        kernels[count] = (Kernel){handle, name};
        count = count + 1;
    }
    real(modules, handle, function, name, limit, thread, block, block_size, grid_size, warp_size);
}

// For a kernel that keeps the row in shared memory, the one with the same types and arguments that does not.
static const void* without_row(const char* name) {
    const char *types = strstr(name, "ForwardSmemI"), *end = strstr(name, "Epilogue");
    if (!types || !end) return NULL;
    types += strlen("ForwardSmemI");
    for (int i = 0; i < count; i++) {
        const char* other = strstr(kernels[i].name, "cunn_SoftMaxForwardI");
        if (other && !strncmp(other + strlen("cunn_SoftMaxForwardI"), types, end - types)) return kernels[i].handle;
    }
    return NULL;
}

int hipLaunchKernel(const void* handle, Size grid, Size block, void** arguments, size_t shared, void* stream) {
    static Launch* _Atomic real;
    if (!real) real = from_hip("hipLaunchKernel");
    for (int i = 0; shared && i < count; i++) {
        if (kernels[i].handle != handle) continue;
        shared += PARTIAL_RESULTS / 2;  // torch has asked for the other half.
        // A corrected torch also takes the other kernel once the row no longer fits.
        const void* other = shared > SHARED_LIMIT ? without_row(kernels[i].name) : NULL;
        if (other) handle = other, shared = PARTIAL_RESULTS;
        break;
    }
    return real(handle, grid, block, arguments, shared, stream);
}
