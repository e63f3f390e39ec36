// Uninitialised arrays whose memory is recycled. A batch needs megabytes, and faulting them in afresh costs about
// as much as sampling does.
#pragma once

#include <algorithm>
#include <cstddef>
#include <utility>

#include "common/hash.h"

namespace distgnn {

// Rounds `bytes` up to what was really reserved, which is what release_memory() takes.
void* acquire_memory(std::size_t& bytes);
void release_memory(void* memory, std::size_t bytes) noexcept;

template <class T>
class Buffer {
 public:
  Buffer() = default;
  explicit Buffer(i64 size) : size_(size), bytes_(size * sizeof(T)), data_(static_cast<T*>(acquire_memory(bytes_))) {}
  Buffer(const T* from, i64 size) : Buffer(size) { std::copy_n(from, size, data_); }
  Buffer(Buffer&& other) noexcept { *this = std::move(other); }
  Buffer& operator=(Buffer&& other) noexcept {
    std::swap(size_, other.size_);
    std::swap(bytes_, other.bytes_);
    std::swap(data_, other.data_);
    return *this;
  }
  ~Buffer() {
    if (data_) release_memory(data_, bytes_);
  }

  // Makes room for `size` items, keeps the first `keep`, and returns the start.
  T* reserve(i64 size, i64 keep = 0) {
    if (size > size_ || !data_) {
      Buffer larger(std::max(size, 2 * keep));
      std::copy_n(data_, keep, larger.data_);
      *this = std::move(larger);
    }
    return data_;
  }

  explicit operator bool() const { return data_ != nullptr; }
  T* data() const { return data_; }
  i64 size() const { return size_; }
  T& operator[](i64 i) const { return data_[i]; }

 private:
  i64 size_ = 0;
  std::size_t bytes_ = 0;
  T* data_ = nullptr;
};

}  // namespace distgnn
