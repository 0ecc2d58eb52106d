// The C library's threads, locks, clocks and random numbers, done by the
// scheduler. A program's own definitions take the place of a shared library's,
// also for the C++ library's calls.

#include <dlfcn.h>
#include <linux/futex.h>
#include <pthread.h>
#include <sys/random.h>
#include <sys/syscall.h>
#include <unistd.h>
#if __GLIBC_PREREQ(2, 32)
#include <sys/single_threaded.h>
#endif

#include <array>
#include <cerrno>
#include <cstdarg>
#include <span>

#include "tests/simulation/scheduler.h"

// The linker puts these around the program's own code.
extern "C" const char __executable_start[];  // NOLINT(*-reserved-identifier)
extern "C" const char etext[];

namespace sherwood::simulation {
namespace {

constexpr Duration kFirstTimeOfDay = std::chrono::seconds(1'800'000'000);
constexpr Duration kFirstUptime = std::chrono::hours(24);

Duration OriginOf(clockid_t clock) {
  if (clock != CLOCK_REALTIME) return kFirstUptime;
  return kFirstTimeOfDay +
         (HasBegun() ? CurrentProcess().machine.clock_error : Duration());
}

Duration DurationOf(const timespec& time) {
  return std::chrono::seconds(time.tv_sec) + Duration(time.tv_nsec);
}

// A lock's first word is 0 if it is free, -1 if one thread has it, and
// otherwise the number of its readers.
int& WordOf(void* lock) { return *static_cast<int*>(lock); }

// A library may take a lock while it runs pthread_once, which is not simulated.
void MaybeYieldIn(const void* caller) {
  if (HasBegun() && caller >= __executable_start && caller < etext)
    MaybeYield();
}

int Lock(void* lock) {
  while (WordOf(lock) != 0) Wait(lock);
  WordOf(lock) = -1;
  return 0;
}

int Unlock(void* lock) {
  WordOf(lock) = WordOf(lock) < 0 ? 0 : WordOf(lock) - 1;
  if (HasBegun() && WordOf(lock) == 0) Wake(lock);
  return 0;
}

int AwaitSignal(void* condition, void* mutex, Duration deadline) {
  Unlock(mutex);
  const bool was_woken = Wait(condition, deadline);
  Lock(mutex);
  return was_woken ? 0 : ETIMEDOUT;
}

int Signal(const void* condition, size_t most) {
  if (HasBegun()) Wake(condition, most);
  return 0;
}

// What std::future and std::stop_callback wait with.
long Futex(const int* word, int operation, int value, const timespec* time) {
  const int command = operation & FUTEX_CMD_MASK;
  if (command == FUTEX_WAKE) return Signal(word, value);
  Duration deadline = kForever;
  if (time != nullptr) {
    deadline = command == FUTEX_WAIT
                   ? Elapsed() + DurationOf(*time)
                   : DurationOf(*time) -
                         OriginOf((operation & FUTEX_CLOCK_REALTIME) != 0
                                      ? CLOCK_REALTIME
                                      : CLOCK_MONOTONIC);
  }
  const bool has_changed = *word != value;
  if (!has_changed && Wait(word, deadline)) return 0;
  errno = has_changed ? EAGAIN : ETIMEDOUT;
  return -1;
}

}  // namespace

// NOLINTBEGIN(*-identifier-naming, *-parameter-name, *-no-int-to-ptr)
extern "C" {

int pthread_create(pthread_t* thread, const pthread_attr_t*,
                   void* (*body)(void*), void* argument) noexcept {
#if __GLIBC_PREREQ(2, 32)
  __libc_single_threaded = 0;  // Or else the C++ library skips some wake-ups.
#endif
  *thread = reinterpret_cast<pthread_t>(
      Spawn(CurrentProcess(), [=] { body(argument); }));
  return 0;
}

int pthread_join(pthread_t thread, void**) {
  Join(reinterpret_cast<Fiber*>(thread));
  return 0;
}

pthread_t pthread_self() noexcept {
  return HasBegun() ? reinterpret_cast<pthread_t>(CurrentFiber()) : 1;
}

int sched_yield() noexcept {
  SleepFor(std::chrono::microseconds(1));
  return 0;
}

int pthread_mutex_lock(pthread_mutex_t* mutex) noexcept {
  MaybeYieldIn(__builtin_return_address(0));
  return Lock(mutex);
}

int pthread_mutex_trylock(pthread_mutex_t* mutex) noexcept {
  return WordOf(mutex) == 0 ? Lock(mutex) : EBUSY;
}

int pthread_mutex_unlock(pthread_mutex_t* mutex) noexcept {
  return Unlock(mutex);
}

int pthread_rwlock_rdlock(pthread_rwlock_t* lock) noexcept {
  MaybeYieldIn(__builtin_return_address(0));
  while (WordOf(lock) < 0) Wait(lock);
  ++WordOf(lock);
  return 0;
}

int pthread_rwlock_wrlock(pthread_rwlock_t* lock) noexcept {
  MaybeYieldIn(__builtin_return_address(0));
  return Lock(lock);
}

int pthread_rwlock_tryrdlock(pthread_rwlock_t* lock) noexcept {
  if (WordOf(lock) < 0) return EBUSY;
  ++WordOf(lock);
  return 0;
}

int pthread_rwlock_trywrlock(pthread_rwlock_t* lock) noexcept {
  return WordOf(lock) == 0 ? Lock(lock) : EBUSY;
}

int pthread_rwlock_unlock(pthread_rwlock_t* lock) noexcept {
  return Unlock(lock);
}

int pthread_cond_wait(pthread_cond_t* condition, pthread_mutex_t* mutex) {
  return AwaitSignal(condition, mutex, kForever);
}

int pthread_cond_clockwait(pthread_cond_t* condition, pthread_mutex_t* mutex,
                           clockid_t clock, const timespec* time) {
  return AwaitSignal(condition, mutex, DurationOf(*time) - OriginOf(clock));
}

int pthread_cond_timedwait(pthread_cond_t* condition, pthread_mutex_t* mutex,
                           const timespec* time) {
  return pthread_cond_clockwait(condition, mutex, CLOCK_REALTIME, time);
}

int pthread_cond_signal(pthread_cond_t* condition) noexcept {
  return Signal(condition, 1);
}

int pthread_cond_broadcast(pthread_cond_t* condition) noexcept {
  return Signal(condition, SIZE_MAX);
}

int clock_gettime(clockid_t clock, timespec* time) noexcept {
  const Duration now =
      OriginOf(clock) + (HasBegun() ? ReadClock() : Duration());
  *time = {now / std::chrono::seconds(1),
           (now % std::chrono::seconds(1)).count()};
  return 0;
}

int nanosleep(const timespec* time, timespec*) {
  SleepFor(DurationOf(*time));
  return 0;
}

ssize_t getrandom(void* buffer, size_t size, unsigned) {
  for (uint8_t& byte : std::span(static_cast<uint8_t*>(buffer), size))
    byte = static_cast<uint8_t>(Random());
  return static_cast<ssize_t>(size);
}

long syscall(long number, ...) noexcept {
  std::array<long, 6> a = {};
  va_list list;
  va_start(list, number);
  for (long& argument : a) argument = va_arg(list, long);
  va_end(list);
  if (number == SYS_futex)
    return Futex(reinterpret_cast<int*>(a[0]), static_cast<int>(a[1]),
                 static_cast<int>(a[2]), reinterpret_cast<timespec*>(a[3]));
  const auto real =
      reinterpret_cast<long (*)(long, ...)>(dlsym(RTLD_NEXT, "syscall"));
  return real(number, a[0], a[1], a[2], a[3], a[4], a[5]);
}

}  // extern "C"
// NOLINTEND(*-identifier-naming, *-parameter-name, *-no-int-to-ptr)

}  // namespace sherwood::simulation
