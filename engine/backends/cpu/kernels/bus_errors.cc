// Keeps the process alive when a page of mapped weights cannot be read, as after `cp` has cut the
// file short. The mapping becomes zeros, so the step ends, and a flag says to discard its result.
#include <signal.h>
#include <sys/mman.h>

#include <atomic>
#include <cerrno>
#include <cstdint>
#include <mutex>

#define OCTAVO_EXPORT extern "C" __attribute__((visibility("default")))

namespace octavo {
namespace {

// The handler walks these with no lock, so they are used again and never freed.
struct Guard {
  std::atomic<uintptr_t> start{0};  // 0 while unused; set last
  std::atomic<size_t> size{0};
  std::atomic<volatile bool*> is_unreadable{nullptr};
  Guard* next = nullptr;
};

std::atomic<Guard*> guards{nullptr};
std::mutex adding;
struct sigaction previous;

bool replace_with_zeros(uintptr_t address) {
  for (Guard* guard = guards; guard; guard = guard->next) {
    const uintptr_t start = guard->start;
    if (!start || address - start >= guard->size || start != guard->start) continue;
    *guard->is_unreadable = true;
    return mmap(reinterpret_cast<void*>(start), guard->size, PROT_READ,
                MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) != MAP_FAILED;
  }
  return false;
}

void on_bus_error(int number, siginfo_t* info, void*) {
  const int saved = errno;
  const bool is_fault = info->si_code > 0;  // and not sent by a process
  if (!is_fault || !replace_with_zeros(reinterpret_cast<uintptr_t>(info->si_addr))) {
    sigaction(number, &previous, nullptr);
    if (!is_fault) raise(number);  // a fault comes again by itself
  }
  errno = saved;
}

}  // namespace

// The mapping and the flag must last until the result is given to `octavo_unguard`.
OCTAVO_EXPORT void* octavo_guard(uintptr_t start, size_t size, bool* is_unreadable) {
  const std::lock_guard<std::mutex> lock(adding);
  if (!guards) {
    struct sigaction action = {};
    action.sa_sigaction = on_bus_error;
    action.sa_flags = SA_SIGINFO;
    sigaction(SIGBUS, &action, &previous);
  }
  Guard* guard = guards;
  while (guard && guard->start) guard = guard->next;
  if (!guard) {
    guard = new Guard;
    guard->next = guards;
    guards = guard;
  }
  guard->size = size;
  guard->is_unreadable = is_unreadable;
  guard->start = start;
  return guard;
}

OCTAVO_EXPORT void octavo_unguard(void* guard) { static_cast<Guard*>(guard)->start = 0; }

}  // namespace octavo
