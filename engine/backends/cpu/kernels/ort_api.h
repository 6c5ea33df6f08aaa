// The few parts of ONNX Runtime's C ABI that the library uses. The wheels ship no header, and the
// function table only ever grows, so an entry's index is stable. `make check-ort-api` compares
// this file with the official header.
#pragma once

#include <cstddef>
#include <cstdint>

namespace octavo::ort {

constexpr uint32_t kApiVersion = 24;
constexpr int kInvalidArgument = 2;

enum class Type : int { kAny = 0, kFloat = 1, kUint8 = 2, kInt32 = 6, kInt64 = 7, kHalf = 10 };

struct Status;
struct Value;
struct KernelInfo;
struct KernelContext;
struct SessionOptions;
struct Domain;
struct CustomOp;

using Api = void (*const)();  // the first entry of the function table

struct ApiBase {
  Api* (*GetApi)(uint32_t version);
  const char* (*GetVersionString)();
};

inline Api* api = nullptr;

template <size_t Index, typename Signature>
struct Entry {
  static constexpr size_t index = Index;
  template <typename... Arguments>
  auto operator()(Arguments... arguments) const {
    return reinterpret_cast<Signature*>(api[Index])(arguments...);
  }
};

constexpr Entry<0, Status*(int, const char*)> CreateStatus;
constexpr Entry<2, const char*(const Status*)> GetErrorMessage;
constexpr Entry<26, Status*(const char*, Domain**)> CreateCustomOpDomain;
constexpr Entry<27, Status*(Domain*, const CustomOp*)> CustomOpDomain_Add;
constexpr Entry<28, Status*(SessionOptions*, Domain*)> AddCustomOpDomain;
constexpr Entry<51, Status*(const Value*, void**)> GetTensorMutableData;
constexpr Entry<85, Status*(const KernelInfo*, const char*, float*)> KernelInfoGetAttribute_float;
constexpr Entry<86, Status*(const KernelInfo*, const char*, int64_t*)> KernelInfoGetAttribute_int64;
constexpr Entry<87, Status*(const KernelInfo*, const char*, char*, size_t*)>
    KernelInfoGetAttribute_string;
constexpr Entry<88, Status*(const KernelContext*, size_t*)> KernelContext_GetInputCount;
constexpr Entry<90, Status*(const KernelContext*, size_t, const Value**)> KernelContext_GetInput;
constexpr Entry<91, Status*(KernelContext*, size_t, const int64_t*, size_t, Value**)>
    KernelContext_GetOutput;
constexpr Entry<93, void(Status*)> ReleaseStatus;
constexpr Entry<274, Status*(const KernelContext*, void (*)(void*, size_t), size_t, size_t, void*)>
    KernelContext_ParallelFor;
constexpr Entry<414, Status*(const Value*, Type*, const int64_t**, size_t*)>
    GetTensorElementTypeAndShapeDataReference;

// As of ABI version 16: ONNX Runtime reads no field that is newer than `version`.
struct CustomOp {
  uint32_t version = 16;
  void* CreateKernel = nullptr;
  const char* (*GetName)(const CustomOp*);
  const char* (*GetExecutionProviderType)(const CustomOp*);
  Type (*GetInputType)(const CustomOp*, size_t);
  size_t (*GetInputTypeCount)(const CustomOp*);
  Type (*GetOutputType)(const CustomOp*, size_t);
  size_t (*GetOutputTypeCount)(const CustomOp*);
  void* KernelCompute = nullptr;
  void (*KernelDestroy)(void* kernel);
  int (*GetInputCharacteristic)(const CustomOp*, size_t);  // 0 required, 1 optional
  int (*GetOutputCharacteristic)(const CustomOp*, size_t);
  int (*GetInputMemoryType)(const CustomOp*, size_t);
  void* GetVariadicInputMinArity = nullptr;
  void* GetVariadicInputHomogeneity = nullptr;
  void* GetVariadicOutputMinArity = nullptr;
  void* GetVariadicOutputHomogeneity = nullptr;
  Status* (*CreateKernelV2)(const CustomOp*, Api*, const KernelInfo*, void** kernel);
  Status* (*KernelComputeV2)(void* kernel, KernelContext*);
};

}  // namespace octavo::ort
