#include "tests/simulation/scheduler.h"

#include <link.h>
#include <sys/mman.h>
#include <ucontext.h>

#include <algorithm>
#include <cstdio>
#include <map>
#include <random>
#include <span>
#include <unordered_map>
#include <utility>

#include "base/invariant.h"

namespace sherwood::simulation {

// The time, and then the order in which they were set.
using TimerId = std::pair<Duration, uint64_t>;

struct Fiber {
  Process& process;
  std::function<void()> body;
  std::vector<std::byte> thread_locals;  // While another fiber runs.
  void* stack = nullptr;
  ucontext_t context = {};
  TimerId timer;
  bool was_woken = false;
  bool has_ended = false;
};

namespace {

constexpr size_t kStackBytes = 1 << 20;

struct Scheduler {
  std::mt19937_64 random;
  Fiber* current = nullptr;
  Duration now{0};
  bool is_in_timer = false;
  uint64_t timers_set = 0;
  std::map<TimerId, std::function<void()>> timers;
  std::vector<Fiber*> runnable;
  std::unordered_map<const void*, std::vector<Fiber*>> waiting;
  std::vector<void*> spare_stacks;
  // The program's own, and not those of shared libraries.
  std::span<std::byte> thread_locals;
  std::vector<std::byte> first_thread_locals;
};

Scheduler* scheduler = nullptr;

int FindThreadLocals(dl_phdr_info* program, size_t, void*) {
  for (const auto& header :
       std::span(program->dlpi_phdr, program->dlpi_phnum)) {
    if (header.p_type == PT_TLS)
      scheduler->thread_locals = {
          static_cast<std::byte*>(program->dlpi_tls_data), header.p_memsz};
  }
  return 1;  // The program comes first.
}

TimerId SetTimer(Duration time, std::function<void()> action) {
  const TimerId id = {time, ++scheduler->timers_set};
  scheduler->timers.emplace(id, std::move(action));
  return id;
}

Fiber* ChooseNext() {
  auto& timers = scheduler->timers;
  std::vector<Fiber*>& runnable = scheduler->runnable;
  while (true) {
    if (runnable.empty() && timers.empty()) Fail("every thread waits for good");
    if (runnable.empty())
      scheduler->now = std::max(scheduler->now, timers.begin()->first.first);
    scheduler->is_in_timer = true;
    while (!timers.empty() && timers.begin()->first.first <= scheduler->now)
      timers.extract(timers.begin()).mapped()();
    scheduler->is_in_timer = false;
    if (runnable.empty()) continue;
    std::swap(runnable[Below(runnable.size())], runnable.back());
    Fiber* next = runnable.back();
    runnable.pop_back();
    if (next->process.is_dead) continue;
    if (!next->process.is_paused) return next;
    next->process.held.push_back(next);
  }
}

// Returns once the current fiber is runnable, and has been chosen.
void Switch() {
  Fiber* from = scheduler->current;
  Fiber* to = scheduler->current = ChooseNext();
  if (to == from) return;
  std::ranges::copy(scheduler->thread_locals, from->thread_locals.begin());
  std::ranges::copy(to->thread_locals, scheduler->thread_locals.begin());
  if (from->has_ended) scheduler->spare_stacks.push_back(from->stack);
  swapcontext(&from->context, &to->context);
}

void RunFiber() {
  Fiber* fiber = scheduler->current;
  std::exchange(fiber->body, nullptr)();
  fiber->has_ended = true;
  Wake(fiber);
  Switch();
}

void* TakeStack() {
  if (!scheduler->spare_stacks.empty()) {
    void* stack = scheduler->spare_stacks.back();
    scheduler->spare_stacks.pop_back();
    return stack;
  }
  void* stack = mmap(nullptr, kStackBytes, PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK, -1, 0);
  SHERWOOD_INVARIANT(stack != MAP_FAILED && mprotect(stack, 1, PROT_NONE) == 0);
  return stack;
}

}  // namespace

void Process::Resume() {
  is_paused = false;
  for (Fiber* fiber : std::exchange(held, {}))
    scheduler->runnable.push_back(fiber);
}

void Begin(uint64_t seed, Process& process) {
  scheduler = new Scheduler{std::mt19937_64(seed)};
  dl_iterate_phdr(FindThreadLocals, nullptr);
  scheduler->first_thread_locals.assign(scheduler->thread_locals.begin(),
                                        scheduler->thread_locals.end());
  scheduler->current =
      new Fiber{process, nullptr, scheduler->first_thread_locals};
}

bool HasBegun() {
  return scheduler != nullptr && scheduler->current != nullptr;
}

Fiber* Spawn(Process& process, std::function<void()> body) {
  auto* fiber = new Fiber{process, std::move(body),
                          scheduler->first_thread_locals, TakeStack()};
  getcontext(&fiber->context);
  fiber->context.uc_stack = {.ss_sp = fiber->stack, .ss_size = kStackBytes};
  makecontext(&fiber->context, RunFiber, 0);
  scheduler->runnable.push_back(fiber);
  return fiber;
}

void Join(Fiber* fiber) {
  while (!fiber->has_ended) Wait(fiber);
}

Fiber* CurrentFiber() { return scheduler->current; }
Process& CurrentProcess() { return scheduler->current->process; }

Duration Elapsed() { return scheduler->now; }
Duration ReadClock() { return scheduler->now += Duration(250); }

bool Wait(const void* address, Duration deadline) {
  SHERWOOD_INVARIANT(!scheduler->is_in_timer);
  Fiber* fiber = scheduler->current;
  scheduler->waiting[address].push_back(fiber);
  fiber->was_woken = false;
  fiber->timer = {};
  if (deadline != kForever) {
    fiber->timer = SetTimer(deadline, [fiber, address] {
      const auto waiters = scheduler->waiting.find(address);
      std::erase(waiters->second, fiber);
      if (waiters->second.empty()) scheduler->waiting.erase(waiters);
      scheduler->runnable.push_back(fiber);
    });
  }
  Switch();
  return fiber->was_woken;
}

void Wake(const void* address, size_t most) {
  const auto found = scheduler->waiting.find(address);
  if (found == scheduler->waiting.end()) return;
  std::erase_if(found->second, [&](Fiber* fiber) {
    if (most == 0) return false;
    most -= fiber->process.is_dead ? 0 : 1;
    fiber->was_woken = true;
    scheduler->timers.erase(fiber->timer);
    scheduler->runnable.push_back(fiber);
    return true;
  });
  if (found->second.empty()) scheduler->waiting.erase(found);
}

void SleepFor(Duration time) {
  After(time,
        [fiber = scheduler->current] { scheduler->runnable.push_back(fiber); });
  Switch();
}

void MaybeYield() {
  if (scheduler->is_in_timer || !OneIn(128)) return;
  SleepFor(OneIn(32) ? Between({}, std::chrono::milliseconds(5)) : Duration());
}

void After(Duration delay, std::function<void()> action) {
  SetTimer(scheduler->now + delay, std::move(action));
}

// A library may ask as it is loaded, before there is a scheduler.
uint64_t Random() { return scheduler != nullptr ? scheduler->random() : 0; }

void Fail(const std::string& reason) {
  std::printf("FAILED at %.3f s: %s\n",
              std::chrono::duration<double>(scheduler->now).count(),
              reason.c_str());
  std::fflush(stdout);
  std::_Exit(1);
}

}  // namespace sherwood::simulation
