// Calls a kernel with the arguments that Python packed, after checking each against the kernel's signature.
// The driver checks none of this: on a GPU, an i32 given for an i64 is silent garbage.
#pragma once

#include "runtime.h"

// The linker's bounds of this library's zero-initialised data, which is where __shared__ variables are.
extern "C" __attribute__((visibility("hidden"))) char __bss_start[], _end[];

namespace emulator {

template <class T>
struct Traits {
  static constexpr Bits kind = T(0.5) > 0 && T(0.5) < 1 ? 'f' : T(-1) < 0 ? 'i' : 'u', size = sizeof(T);
};
// A struct may be several of a tensor's elements.
template <class T>
struct Traits<T*> {
  static constexpr Bits kind = 'p', size = __is_class(T) ? 0 : sizeof(T);
};
template <>
struct Traits<void*> {
  static constexpr Bits kind = 'p', size = 0;
};
template <>
struct Traits<const void*> : Traits<void*> {};

struct Reader {
  const Member* next;
  int argument;
  bool begins;

  template <class T>
  T scalar() {
    const Member m = *next++;
    if (m.first != begins) fail("the structs up to argument %d have other members than were given", argument);
    begins = false;
    constexpr Bits kind = Traits<T>::kind, size = Traits<T>::size;
    // Bytes may be those of any tensor.
    const bool untyped = kind == 'p' && (size <= 1 || m.size == 0);
    if (m.kind != kind || (m.size != size && !untyped)) {
      fail("argument %d: the kernel takes %c%d, but was given %c%d", argument, int(kind), int(8 * size), int(m.kind),
           int(8 * m.size));
    }
    T value;
    __builtin_memcpy(&value, &m.bits, sizeof(T));
    return value;
  }

  // Converts to whichever scalar an aggregate has next.
  struct Field {
    Reader& reader;

    template <class T>
      requires(!__is_class(T))
    operator T() const {
      static_assert(sizeof(T) == 8, "a struct that is passed to a kernel must have only 8-byte members");
      return reader.scalar<T>();
    }
  };

  template <class T, class... Fields>
  T aggregate(Fields... fields) {
    if constexpr (8 * sizeof...(Fields) >= sizeof(T)) return T{fields...};
    else return aggregate<T>(fields..., Field{*this});
  }

  template <class T>
  T read() {
    ++argument;
    begins = true;
    if constexpr (__is_class(T)) return aggregate<T>();
    else return scalar<T>();
  }
};

template <auto kernel, class... Parameters>
struct Launch {
  Launch(Parameters... arguments) {
    const auto call = [=] { kernel(arguments...); };
    run_grid([](const void* closure) { (*static_cast<decltype(call)*>(closure))(); }, &call, __bss_start, _end);
  }
};

template <auto kernel, class... Parameters>
void launch(void (*)(Parameters...), const Member* members, int count) {
  constexpr int words = (0 + ... + ((sizeof(Parameters) + 7) / 8));
  if (count != words) fail("the kernel's arguments have %d members, but %d were given", words, count);
  Reader reader{members, 0, false};
  Launch<kernel, Parameters...>{reader.read<Parameters>()...};  // braces evaluate from left to right
}

}  // namespace emulator
