// The library's entry points: choosing an instruction set, and registering the operators.
#include <atomic>
#include <chrono>
#include <map>

#ifdef __x86_64__
#include <cpuid.h>
#elif defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>
#endif

#include "operators.h"

#define OCTAVO_EXPORT extern "C" __attribute__((visibility("default")))

namespace octavo {
namespace {

// Null where this CPU cannot run the named path.
const Kernels* find_kernels(const std::string& name) {
#ifdef __x86_64__
  const bool has_avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
  const bool has_avx512 = __builtin_cpu_supports("avx512vnni") && __builtin_cpu_supports("avx512bw") &&
                          __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
  if (name == "avx512" && has_avx512) return &avx512::kKernels;
  if (name == "avx2" && has_avx2) return &avx2::kKernels;
#endif
#ifdef OCTAVO_AVX_VNNI
  unsigned extended, unused;  // not every compiler has a name for this feature
  const bool has_vnni = __get_cpuid_count(7, 1, &extended, &unused, &unused, &unused) && extended >> 4 & 1;
  if (name == "avx-vnni" && has_avx2 && has_vnni) return &avx_vnni::kKernels;
#elif defined(OCTAVO_NEON) && defined(__linux__)
  if (name == "neon" && getauxval(AT_HWCAP) & HWCAP_ASIMDDP) return &neon::kKernels;
#endif
  return name == "portable" ? &portable::kKernels : nullptr;
}

const Kernels* best_kernels() {
  for (const char* name : {"avx512", "avx-vnni", "avx2", "neon"})
    if (const Kernels* kernels = find_kernels(name)) return kernels;
  return &portable::kKernels;
}

std::atomic<const Kernels*> chosen{nullptr};

// By operator, for `make profile`. Its keys are all added while the domain is made.
std::map<std::string, std::atomic<int64_t>> nanoseconds;

// No exception may cross the C boundary.
template <typename Body>
ort::Status* guarded(Body body) {
  try {
    body();
    return nullptr;
  } catch (const std::exception& error) {
    return ort::CreateStatus(ort::kInvalidArgument, error.what());
  }
}

template <typename Operator>
const ort::CustomOp* describe() {
  struct Node {
    Operator op;
    const Kernels& kernels;
  };
  using Self = const ort::CustomOp*;
  static const Signature s = Operator::signature();
  static ort::CustomOp op;
  static std::atomic<int64_t>& spent = nanoseconds[s.name];
  op.GetName = [](Self) { return s.name; };
  op.GetExecutionProviderType = [](Self) { return "CPUExecutionProvider"; };
  op.GetInputTypeCount = [](Self) { return s.required.size() + s.optional.size(); };
  op.GetInputType = [](Self, size_t i) {
    return i < s.required.size() ? s.required[i] : s.optional[i - s.required.size()];
  };
  op.GetInputCharacteristic = [](Self, size_t i) { return int(i >= s.required.size()); };
  op.GetInputMemoryType = [](Self, size_t) { return 0; };
  op.GetOutputTypeCount = [](Self) { return s.outputs.size(); };
  op.GetOutputType = [](Self, size_t i) { return s.outputs[i]; };
  op.GetOutputCharacteristic = [](Self, size_t) { return 0; };
  op.CreateKernelV2 = [](Self, ort::Api*, const ort::KernelInfo* info, void** node) {
    const Kernels* kernels = chosen;
    return guarded([&] { *node = new Node{Operator(Attributes(info)), kernels ? *kernels : *best_kernels()}; });
  };
  op.KernelComputeV2 = [](void* opaque, ort::KernelContext* context) {
    const Node* node = static_cast<Node*>(opaque);
    const auto start = std::chrono::steady_clock::now();
    ort::Status* status = guarded([&] { node->op.run(Call(context), node->kernels); });
    spent += std::chrono::nanoseconds(std::chrono::steady_clock::now() - start).count();
    return status;
  };
  op.KernelDestroy = [](void* node) { delete static_cast<Node*>(node); };
  return &op;
}

ort::Domain* make_domain() {
  ort::Domain* domain;
  check(ort::CreateCustomOpDomain("octavo", &domain));
  for (auto op : {describe<Linear<1>>(), describe<Linear<2>>(), describe<Normalize>(),
                  describe<Select<1>>(), describe<Select<2>>(), describe<TokenRanges>(),
                  describe<PackedAttention<1>>(), describe<PackedAttention<2>>(),
                  describe<WriteCache<kHalf>>(), describe<WriteCache<kFloat>>(),
                  describe<CopyPages<kHalf>>(), describe<CopyPages<kFloat>>(),
                  describe<PagedAttention<1, kHalf>>(), describe<PagedAttention<1, kFloat>>(),
                  describe<PagedAttention<2, kHalf>>(), describe<PagedAttention<2, kFloat>>()})
    check(ort::CustomOpDomain_Add(domain, op));
  return domain;
}

}  // namespace

OCTAVO_EXPORT bool octavo_supports(const char* name) { return find_kernels(name); }

OCTAVO_EXPORT int octavo_tile_rows(const char* name) {
  const Kernels* kernels = find_kernels(name);
  return kernels ? kernels->tile_rows : 0;
}

// Applies to sessions made from now on. Without it they take the fastest path.
OCTAVO_EXPORT void octavo_choose(const char* name) { chosen = find_kernels(name); }

OCTAVO_EXPORT void octavo_limit_threads(int count) { thread_limit = count; }

OCTAVO_EXPORT double octavo_seconds(const char* name) {
  const auto found = nanoseconds.find(name);
  return found == nanoseconds.end() ? 0 : found->second * 1e-9;
}

OCTAVO_EXPORT ort::Status* RegisterCustomOps(ort::SessionOptions* options, const ort::ApiBase* base) {
  ort::api = base->GetApi(ort::kApiVersion);
  if (!ort::api) {
    ort::api = base->GetApi(1);
    return ort::CreateStatus(ort::kInvalidArgument, "Octavo's kernels need ONNX Runtime 1.24 or later");
  }
  return guarded([&] {
    static ort::Domain* domain = make_domain();  // outlives every session
    check(ort::AddCustomOpDomain(options, domain));
  });
}

}  // namespace octavo
