// The emulator's process. It reads launches from standard input, and writes back the memory that each one used.
// A launch is 64-bit words and strings that begin with their length; __init__.py writes them in the order read here.
#include <dlfcn.h>
#include <fcntl.h>
#include <sanitizer/asan_interface.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <string>
#include <vector>

#include "runtime.h"

using emulator::Bits;
using emulator::fail;

namespace {

void read_bytes(void* to, Bits size) {
  if (std::fread(to, 1, size, stdin) != size) std::_Exit(0);
}

Bits read_word() {
  Bits word;
  read_bytes(&word, 8);
  return word;
}

std::string read_string() {
  std::string text(read_word(), '\0');
  read_bytes(text.data(), text.size());
  return text;
}

dim3 read_dim3() { return {unsigned(read_word()), unsigned(read_word()), unsigned(read_word())}; }

// A tensor's storage: a copy with the same alignment and a red zone at each end, or else the file that it maps.
struct Storage {
  Bits size = read_word(), misalignment = read_word();
  std::string file = read_string();
  void* allocation = nullptr;
  char* data;

  Storage() {
    if (file.empty()) {
      if (posix_memalign(&allocation, 256, misalignment + size)) fail("out of memory");
      data = static_cast<char*>(allocation) + misalignment;
      __asan_poison_memory_region(allocation, misalignment);
      read_bytes(data, size);
    } else {
      const int descriptor = open(file.c_str(), O_RDWR);
      data = static_cast<char*>(mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0));
      if (data == MAP_FAILED) fail("cannot map %s", file.c_str());
      close(descriptor);
    }
  }

  ~Storage() {
    if (file.empty()) std::free(allocation);
    else munmap(data, size);
  }
};

void serve_one() {
  const std::string path = read_string();
  void* library = dlopen(path.c_str(), RTLD_NOW);
  if (!library) fail("%s", dlerror());
  gridDim = read_dim3();
  blockDim = read_dim3();
  const std::vector<Storage> storages(read_word());
  std::vector<emulator::Member> members(read_word());
  for (auto& member : members) {
    read_bytes(&member, sizeof(member));
    if (const Bits storage = read_word()) member.bits += Bits(storages[storage - 1].data);
  }
  reinterpret_cast<void (*)(const emulator::Member*, int)>(dlsym(library, "entry"))(members.data(), members.size());
  for (const Storage& storage : storages) {
    if (storage.file.empty()) std::fwrite(storage.data, 1, storage.size, stdout);
  }
  std::fputc('.', stdout);
  std::fflush(stdout);
}

}  // namespace

int main() {
  for (;;) serve_one();
}
