// A checked view of one node's attributes, inputs, outputs and threads.
#pragma once

#include <atomic>
#include <initializer_list>
#include <stdexcept>
#include <string>

#include "ort_api.h"

namespace octavo {

inline void require(bool holds, const char* message) {
  if (!holds) throw std::invalid_argument(message);
}

inline void check(ort::Status* status) {
  if (!status) return;
  std::string message = ort::GetErrorMessage(status);
  ort::ReleaseStatus(status);
  throw std::invalid_argument(message);
}

class Attributes {
 public:
  explicit Attributes(const ort::KernelInfo* info) : info_(info) {}

  int64_t integer(const char* name, int64_t least) const {
    int64_t value;
    check(ort::KernelInfoGetAttribute_int64(info_, name, &value));
    if (value < least || value > kMost) throw std::invalid_argument(bad(name));
    return value;
  }

  float real(const char* name) const {
    float value;
    check(ort::KernelInfoGetAttribute_float(info_, name, &value));
    return value;
  }

  // `choices` lists the enum's names in its order.
  template <typename Enum>
  Enum choice(const char* name, std::initializer_list<std::string> choices) const {
    char value[32];
    size_t size = sizeof value;
    check(ort::KernelInfoGetAttribute_string(info_, name, value, &size));
    for (const std::string& choice : choices)
      if (choice == value) return static_cast<Enum>(&choice - choices.begin());
    throw std::invalid_argument(bad(name));
  }

 private:
  static constexpr int64_t kMost = 1 << 24;  // products of two attributes cannot overflow
  static std::string bad(const char* name) { return std::string(name) + " is out of range"; }
  const ort::KernelInfo* info_;
};

struct Tensor {
  void* data = nullptr;
  const int64_t* shape = nullptr;  // null for an optional input that is left out
  ort::Type type = ort::Type::kAny;

  template <typename T>
  T* as() const { return static_cast<T*>(data); }
};

// The most threads that a node may use, or 0 for all. No result depends on it.
inline std::atomic<int> thread_limit{0};

constexpr int64_t kAnySize = -1;
using Shape = std::initializer_list<int64_t>;

class Call {
 public:
  explicit Call(ort::KernelContext* context) : context_(context) {
    check(ort::KernelContext_GetInputCount(context, &input_count_));
  }

  // ONNX Runtime has checked element types, and that required inputs are present.
  Tensor input(size_t index, const char* name, Shape expected) const {
    const ort::Value* value = nullptr;
    if (index < input_count_) check(ort::KernelContext_GetInput(context_, index, &value));
    Tensor tensor;
    if (!value) return tensor;
    size_t rank;
    check(ort::GetTensorElementTypeAndShapeDataReference(value, &tensor.type, &tensor.shape, &rank));
    bool fits = rank == expected.size();
    for (size_t axis = 0; fits && axis < rank; ++axis) {
      int64_t size = expected.begin()[axis];
      fits = size == kAnySize || size == tensor.shape[axis];
    }
    if (!fits) throw std::invalid_argument(std::string(name) + " has the wrong shape");
    check(ort::GetTensorMutableData(value, &tensor.data));
    return tensor;
  }

  template <typename T>
  T* output(size_t index, Shape shape) const {
    ort::Value* value;
    void* data;
    check(ort::KernelContext_GetOutput(context_, index, shape.begin(), shape.size(), &value));
    check(ort::GetTensorMutableData(value, &data));
    return static_cast<T*>(data);
  }

  // Runs task(0) to task(count - 1) on the session's threads. Each thread starts on a contiguous
  // share and then steals, so one that loses its core holds up only the task it has begun.
  template <typename Task>
  void parallel(int64_t count, Task task) const {
    const int limit = thread_limit.load(std::memory_order_relaxed);
    if (!limit || count <= limit) return spread(count, task);
    std::atomic<int64_t> next{0};
    auto lane = [&](int64_t) {
      for (int64_t index; (index = next++) < count;) task(index);
    };
    spread(limit, lane);
  }

 private:
  template <typename Task>
  void spread(int64_t count, Task& task) const {
    auto run = [](void* task, size_t index) { (*static_cast<Task*>(task))(int64_t(index)); };
    if (count == 1) task(0);
    if (count > 1) check(ort::KernelContext_ParallelFor(context_, +run, count, 0, &task));
  }

  ort::KernelContext* context_;
  size_t input_count_;
};

}  // namespace octavo
