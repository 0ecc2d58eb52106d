// Threads, time and chance for a simulation, all drawn from one seed.
//
// Every thread is a fiber on the program's one real thread. Time passes only
// when all of them wait. libc.cc leads the C library's threads, locks, clocks
// and random numbers here, so the code under test runs unchanged.

#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <string>
#include <vector>

namespace sherwood::simulation {

using Duration = std::chrono::nanoseconds;
inline constexpr Duration kForever = Duration::max();

struct Fiber;

struct Machine {
  std::string name;
  Duration clock_error{0};  // Of its time of day.
};

// It must outlive the simulation.
struct Process {
  // Its threads stop wherever they are, and nothing of it is destroyed.
  void Kill() { is_dead = true; }
  void Pause() { is_paused = true; }
  void Resume();

  Machine& machine;
  bool is_dead = false;
  bool is_paused = false;
  std::vector<Fiber*> held;  // They would run, if it were not paused.
};

// Makes the calling thread the first fiber. There is no way back.
void Begin(uint64_t seed, Process& process);
bool HasBegun();

Fiber* Spawn(Process& process, std::function<void()> body);
void Join(Fiber* fiber);
Fiber* CurrentFiber();
Process& CurrentProcess();

// Since the beginning.
Duration Elapsed();
// Reading a clock takes a moment, so that a loop which only watches it ends.
Duration ReadClock();

// Returns false if the deadline came before a Wake of that address.
bool Wait(const void* address, Duration deadline = kForever);
void Wake(const void* address, size_t most = SIZE_MAX);
void SleepFor(Duration time);
// Now and then lets other fibers run first, as a real scheduler might.
void MaybeYield();
// The action must not wait.
void After(Duration delay, std::function<void()> action);

uint64_t Random();
inline uint64_t Below(uint64_t end) { return Random() % end; }
inline bool OneIn(uint64_t count) { return Below(count) == 0; }
inline Duration Between(Duration least, Duration most) {
  return least + Duration(Below((most - least).count() + 1));
}

// Ends the program with this reason.
[[noreturn]] void Fail(const std::string& reason);

}  // namespace sherwood::simulation
