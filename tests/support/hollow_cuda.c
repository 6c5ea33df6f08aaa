// CUDA's libraries with no GPU behind them. Memory is the host's, and kernels do nothing.
// ONNX Runtime's real CUDA provider then places nodes, checks inputs and captures graphs, and
// only the numbers are missing. Functions that are not here are generated, and return success.
// hollow_log names a file, to which a line is added for each launch, copy, allocation and wait.
#include <dlfcn.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#define TOTAL (16ul << 30)
enum { TO_DEVICE = 1, TO_HOST = 2, ILLEGAL_ADDRESS = 700, IN_CAPTURE = 900 };

static size_t used;
static FILE *trace, *capture;
static char* captured;
static size_t captured_size;
int hollow_poisoned;  // as after a kernel has left its memory: every later wait fails

void hollow_log(const char* path) { trace = fopen(path, "a"); }

// A capture keeps its lines, and gives them at each replay.
static int note(const char* format, ...) {
  FILE* file = capture ?: trace;
  if (!file) return 0;
  va_list values;
  va_start(values, format);
  vfprintf(file, format, values);
  va_end(values);
  return fputc('\n', file), fflush(file);
}
static int note_outside_capture(const char* what, size_t size) {
  if (!capture) return note("%s %zu", what, size);
  fprintf(stderr, "%s during a capture\n", what);
  return IN_CAPTURE;
}
static int block(void) { return hollow_poisoned ? ILLEGAL_ADDRESS : note_outside_capture("wait", 0); }

int cudaMalloc(void** address, size_t size) {
  if (used + size > TOTAL) return 2;
  size_t* start = mmap(0, size + 4096, 3, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  used += *start = size;
  *address = (char*)start + 4096;
  if (trace) fprintf(trace, "allocation %zu\n", size);  // a relaxed capture allows it
  return 0;
}
int cudaFree(void* address) {
  if (!address) return 0;
  size_t* start = (size_t*)((char*)address - 4096);
  used -= *start;
  return munmap(start, *start + 4096);
}
int cudaMallocHost(void** address, size_t size) { return !(*address = aligned_alloc(4096, size)); }
int cudaHostAlloc(void** address, size_t size) { return cudaMallocHost(address, size); }
int cudaMemGetInfo(size_t* free, size_t* total) { return *free = TOTAL - used, *total = TOTAL, 0; }

int cudaMemcpy(void* to, const void* from, size_t size, int kind) {
  memmove(to, from, size);
  if (kind != TO_DEVICE && kind != TO_HOST) return note("launch copy %zu", size);
  // A replay would read or write the host address again, long after it was freed.
  return note_outside_capture(kind == TO_DEVICE ? "upload" : "download", size);
}
int cudaMemcpyAsync(void* to, const void* from, size_t size, int kind) {
  return cudaMemcpy(to, from, size, kind);
}
int cudaStreamSynchronize(void) { return block(); }
int cudaDeviceSynchronize(void) { return block(); }
int cudaEventSynchronize(void) { return block(); }
int cudaLaunchHostFunc(void* stream, void (*function)(void*), void* data) {
  return function(data), note_outside_capture("callback", 0);
}

// A kernel is known by its host stub. `dim3` is passed by value.
typedef struct { unsigned x, y, z; } dim3;
static struct { const void* stub; const char* name; } kernels[1 << 16];
static int kernel_count;
static __thread dim3 pushed_grid;
void __cudaRegisterFunction(void* module, const void* stub, char* symbol, const char* name) {
  kernels[kernel_count].stub = stub, kernels[kernel_count++].name = name;
}
int __cudaGetKernel(const void** kernel, const void* stub) { return *kernel = stub, 0; }
int __cudaPushCallConfiguration(dim3 grid) { return pushed_grid = grid, 0; }
int __cudaPopCallConfiguration(dim3* grid) { return *grid = pushed_grid, 0; }
int cudaLaunchKernel(const void* stub, dim3 grid) {
  if (!trace) return 0;
  int i = 0;
  while (i < kernel_count && kernels[i].stub != stub) ++i;
  return note("launch %s %zu", kernels[i].name ?: "unknown", (size_t)grid.x * grid.y * grid.z);
}
int __cudaLaunchKernel(const void* stub, dim3 grid) { return cudaLaunchKernel(stub, grid); }
int cudaLaunchCooperativeKernel(const void* stub, dim3 grid) { return cudaLaunchKernel(stub, grid); }
int cudaLaunchKernelExC(const dim3* grid, const void* stub) { return cudaLaunchKernel(stub, *grid); }

#define LAUNCHES(name) \
  int name(void) { return note("launch " #name " 0"); }
LAUNCHES(cudaMemsetAsync)
LAUNCHES(cudaMemset2DAsync)
LAUNCHES(cudaMemcpy2DAsync)
LAUNCHES(cuMemsetD8Async)  // only ever asked for zeros, which is all that this memory holds
LAUNCHES(cublasGemmBatchedEx)
LAUNCHES(cublasGemmStridedBatchedEx)
LAUNCHES(cublasLtMatmul)
LAUNCHES(cublasSgeam)
LAUNCHES(cublasSgemm_v2)
LAUNCHES(cublasSgemmBatched)
LAUNCHES(cublasSgemmStridedBatched)
int cublasGemmEx(void* handle, int turn_a, int turn_b, int columns) {
  return note("launch cublasGemmEx %d", columns);
}

int cuStreamBeginCapture_v2(void) { return !(capture = open_memstream(&captured, &captured_size)); }
int cuStreamEndCapture(void* stream, char** graph) {
  return fclose(capture), capture = 0, *graph = captured, 0;
}
int cudaStreamIsCapturing(void* stream, int* status) { return *status = capture != 0, 0; }
int cuGraphInstantiateWithFlags(char** instance, char* graph) { return *instance = graph, 0; }
int cuGraphLaunch(char* instance) { return note("replay 0\n%sreplayed 0", instance); }
int cuGraphExecDestroy(char* instance) { return free(instance), 0; }
int cuEventElapsedTime_v2(float* milliseconds) { return *milliseconds = 1, 0; }

#define MAKES_HANDLE(name) \
  int name(void** handle) { return *handle = malloc(1), 0; }
MAKES_HANDLE(cuStreamCreate)
MAKES_HANDLE(cuEventCreate)
MAKES_HANDLE(cudaStreamCreate)
MAKES_HANDLE(cudaStreamCreateWithFlags)
MAKES_HANDLE(cudaEventCreate)
MAKES_HANDLE(cudaEventCreateWithFlags)
MAKES_HANDLE(cublasCreate_v2)
MAKES_HANDLE(cublasLtCreate)
MAKES_HANDLE(cuDevicePrimaryCtxRetain)

#define GIVES(name, number) \
  int name(int* value) { return *value = number, 0; }
GIVES(cudaGetDevice, 0)
GIVES(cudaGetDeviceCount, atoi(getenv("HOLLOW_GPUS") ?: "1"))
GIVES(cudaDriverGetVersion, 13000)
GIVES(cudaRuntimeGetVersion, 13000)
GIVES(cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags, 2)
GIVES(cuDeviceGet, 0)
GIVES(cuDeviceGetCount, atoi(getenv("HOLLOW_GPUS") ?: "1"))
GIVES(cuDriverGetVersion, atoi(getenv("HOLLOW_CUDA") ?: "13000"))

// Compute capability 8.0 unless HOLLOW_SM says otherwise. Attributes are numbered as in cuda.h.
int cuDeviceGetAttribute(int* value, int attribute) {
  int sm = atoi(getenv("HOLLOW_SM") ?: "80");
  *value = attribute == 75 ? sm / 10 : attribute == 76 ? sm % 10 : attribute == 16 ? 108 : 1 << 17;
  return 0;
}
int cudaDeviceGetAttribute(int* value, int attribute) { return cuDeviceGetAttribute(value, attribute); }

// By byte offset in CUDA 13's cudaDeviceProp.
int cudaGetDeviceProperties(char* properties) {
  int* ints = memset(properties, 0, 1008);
  size_t* sizes = (size_t*)properties;
  sizes[288 / 8] = TOTAL, sizes[296 / 8] = 48 << 10, sizes[624 / 8] = sizes[672 / 8] = 160 << 10;
  ints[308 / 4] = 32, ints[384 / 4] = 108, ints[604 / 4] = 2048;
  for (int i = 0; i < 4; ++i) ints[320 / 4 + i] = 1024;
  ints[336 / 4] = 0x7fffffff, ints[340 / 4] = ints[344 / 4] = 65535;
  return cuDeviceGetAttribute(ints + 360 / 4, 75) + cuDeviceGetAttribute(ints + 364 / 4, 76);
}
int cudaFuncGetAttributes(char* attributes) {
  int* ints = memset(attributes, 0, 64);
  return ints[6] = 1024, ints[8] = ints[9] = atoi(getenv("HOLLOW_SM") ?: "80"), 0;  // threads in a block; PTX and binary versions
}

const char* cudaGetErrorString(void) { return "hollow"; }
const char* cudaGetErrorName(void) { return "hollow"; }
int cuGetErrorString(int status, const char** text) { return *text = "hollow", 0; }
int cuDeviceGetName(char* name) { return strcpy(name, "Hollow GPU"), 0; }
int cuMemGetInfo_v2(size_t* free, size_t* total) { return cudaMemGetInfo(free, total); }
int cuMemAlloc_v2(void** address, size_t size) { return cudaMalloc(address, size); }
int cuMemFree_v2(void* address) { return cudaFree(address); }
int cuStreamSynchronize(void) { return block(); }
int cuMemcpyHtoDAsync_v2(void* to, void* from, size_t size) { return cudaMemcpy(to, from, size, TO_DEVICE); }
int cuMemcpyDtoHAsync_v2(void* to, void* from, size_t size) { return cudaMemcpy(to, from, size, TO_HOST); }
int cuMemHostAlloc(void** address, size_t size) { return cudaMallocHost(address, size); }

// How cuda-bindings finds the functions above: by name, and in their latest version.
int cuGetProcAddress_v2(const char* name, void** function) {
  char latest[256];
  snprintf(latest, sizeof latest, "%s_v2", name);
  void* self = dlopen("libcuda.so.1", RTLD_LAZY);
  return *function = dlsym(self, latest) ?: dlsym(self, name), 0;
}
