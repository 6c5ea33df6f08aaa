// CUDA's libraries with no GPU behind them. Memory is the host's, and kernels do nothing.
// ONNX Runtime's real CUDA provider then places nodes, checks inputs and captures graphs, and
// only the numbers are missing. Functions that are not here are generated, and return success.
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#define TOTAL (16ul << 30)
enum { TO_DEVICE = 1, TO_HOST = 2, ILLEGAL_IN_CAPTURE = 900 };

static size_t used;
static int capturing;
long hollow_uploads, hollow_uploaded, hollow_downloads, hollow_downloaded, hollow_largest_copy;
long hollow_captures, hollow_replays, hollow_illegal;

static int not_in_capture(const char* what) {
  if (!capturing) return 0;
  fprintf(stderr, "%s during a capture\n", what);
  ++hollow_illegal;
  return ILLEGAL_IN_CAPTURE;
}

int cudaMalloc(void** address, size_t size) {
  if (used + size > TOTAL) return 2;
  size_t* block = mmap(0, size + 4096, 3, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  used += *block = size;
  *address = (char*)block + 4096;
  return not_in_capture("An allocation");
}
int cudaFree(void* address) {
  if (!address) return 0;
  size_t* block = (size_t*)((char*)address - 4096);
  used -= *block;
  return munmap(block, *block + 4096);
}
int cudaMallocHost(void** address, size_t size) { return !(*address = aligned_alloc(4096, size)); }
int cudaHostAlloc(void** address, size_t size) { return cudaMallocHost(address, size); }
int cudaMemGetInfo(size_t* free, size_t* total) { return *free = TOTAL - used, *total = TOTAL, 0; }

int cudaMemcpy(void* to, const void* from, size_t size, int kind) {
  memmove(to, from, size);
  if (kind == TO_DEVICE) ++hollow_uploads, hollow_uploaded += size;
  if (kind == TO_HOST) ++hollow_downloads, hollow_downloaded += size;
  if ((long)size > hollow_largest_copy) hollow_largest_copy = size;
  // A replay would read or write the host address again, long after it was freed.
  return kind == TO_DEVICE || kind == TO_HOST ? not_in_capture("A copy with the host") : 0;
}
int cudaMemcpyAsync(void* to, const void* from, size_t size, int kind) {
  return cudaMemcpy(to, from, size, kind);
}
int cudaMemsetAsync(void* to, int value, size_t size) { return memset(to, value, size), 0; }
int cudaStreamSynchronize(void) { return not_in_capture("A wait"); }
int cudaDeviceSynchronize(void) { return not_in_capture("A wait"); }
int cudaLaunchHostFunc(void* stream, void (*function)(void*), void* data) { return function(data), 0; }

int cudaStreamBeginCapture(void) { return capturing = 1, ++hollow_captures, 0; }
int cudaStreamEndCapture(void* stream, void** graph) { return capturing = 0, *graph = &used, 0; }
int cudaStreamIsCapturing(void* stream, int* status) { return *status = capturing, 0; }
int cudaGraphLaunch(void) { return ++hollow_replays, 0; }

#define MAKES_HANDLE(name) \
  int name(void** handle) { return *handle = malloc(1), 0; }
MAKES_HANDLE(cudaGraphInstantiate)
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
GIVES(cudaGetDeviceCount, 1)
GIVES(cudaDriverGetVersion, 13000)
GIVES(cudaRuntimeGetVersion, 13000)
GIVES(cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags, 2)
GIVES(cuDeviceGet, 0)
GIVES(cuDeviceGetCount, 1)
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
  return ints[6] = 1024, ints[8] = ints[9] = 80, 0;  // threads in a block; PTX and binary versions
}

const char* cudaGetErrorString(void) { return "hollow"; }
const char* cudaGetErrorName(void) { return "hollow"; }
int cuGetErrorString(int status, const char** text) { return *text = "hollow", 0; }
int cuDeviceGetName(char* name) { return strcpy(name, "Hollow GPU"), 0; }
int cuMemGetInfo_v2(size_t* free, size_t* total) { return cudaMemGetInfo(free, total); }
int cuMemAlloc_v2(void** address, size_t size) { return cudaMalloc(address, size); }
int cuMemFree_v2(void* address) { return cudaFree(address); }
int cuMemsetD8_v2(void) { return 0; }  // only ever asked to zero fresh memory
int cuCtxSynchronize(void) { return not_in_capture("A wait"); }
int cuMemcpyHtoD_v2(void* to, void* from, size_t size) { return cudaMemcpy(to, from, size, TO_DEVICE); }
int cuMemcpyDtoH_v2(void* to, void* from, size_t size) { return cudaMemcpy(to, from, size, TO_HOST); }

// How cuda-bindings finds the functions above: by name, and in their latest version.
int cuGetProcAddress_v2(const char* name, void** function) {
  char latest[256];
  snprintf(latest, sizeof latest, "%s_v2", name);
  void* self = dlopen("libcuda.so.1", RTLD_LAZY);
  return *function = dlsym(self, latest) ?: dlsym(self, name), 0;
}
