// Stacks to switch between. swapcontext makes a system call each time, so x86-64 does without it.
#pragma once

#include <sys/mman.h>
#include <ucontext.h>

#if defined(__x86_64__)
extern "C" void emulator_switch(void** save, void* restore);
asm(R"(
  .text
emulator_switch:
  push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
  ret
)");
#endif

namespace emulator {

class Fiber {
 public:
  // `main` must never return.
  void start_once(void (*main)()) {
    if (stack_) return;
    stack_ = static_cast<char*>(mmap(nullptr, kBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    mprotect(stack_, 4096, PROT_NONE);
#if defined(__x86_64__)
    // Stacks that all end on a page boundary would compete for the same cache sets.
    static int started = 0;
    void** top = reinterpret_cast<void**>(stack_ + kBytes - started++ % 32 * 576);
    top[-2] = reinterpret_cast<void*>(main);
    saved_ = top - 8;
#else
    getcontext(&saved_);
    saved_.uc_stack = {stack_, 0, kBytes};
    makecontext(&saved_, main, 0);
#endif
  }

#if defined(__x86_64__)
  void switch_to(Fiber& next) { emulator_switch(&saved_, next.saved_); }

 private:
  void* saved_;
#else
  void switch_to(Fiber& next) { swapcontext(&saved_, &next.saved_); }

 private:
  ucontext_t saved_;
#endif
  static constexpr unsigned kBytes = 256 << 10;
  char* stack_ = nullptr;
};

}  // namespace emulator
