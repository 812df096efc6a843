#include "internals.h"

#include <unistd.h>

#include <atomic>
#include <cstring>
#include <typeinfo>

#include "../engines/values.h"

namespace tfbridge {
namespace {

// TF_Tensor points to a TensorInterface, which holds a Tensor: a shape, and then its buffer.
struct Interface {
  void* methods;
  char shape[24];
  const struct Buffer* buffer;
};

// A TensorBuffer. The fields after `data` are those of a TF_ManagedBuffer, which the C API makes.
struct Buffer {
  const std::type_info* const* methods;
  int64_t references;
  void* data;
  size_t length;
  void (*deallocator)(void*, size_t, void*);
  void* argument;
  bool owns_memory;
};

constexpr size_t kMostWordsInVariable = 32;
std::atomic<size_t> buffer_word_in_variable{0};

const Interface* InterfaceOf(const TF_Tensor* tensor) { return *reinterpret_cast<const Interface* const*>(tensor); }

// The mangled name of a C++ object's class.
const char* ClassOf(const void* object) { return static_cast<const Buffer*>(object)->methods[-1]->name(); }

// The system call fails where reading the memory would crash.
bool Readable(const void* address, size_t bytes) {
  int ends[2];
  if (pipe(ends)) return false;
  const bool readable = write(ends[1], address, bytes) == static_cast<ssize_t>(bytes);
  close(ends[0]);
  close(ends[1]);
  return readable;
}

bool HasLayout(const TF_Tensor* tensor, bool owns_memory) {
  const Buffer* buffer = InterfaceOf(tensor)->buffer;
  return Readable(buffer, sizeof(Buffer)) && buffer->data == tf::TensorData(tensor) &&
         buffer->length == tf::TensorByteSize(tensor) && buffer->owns_memory == owns_memory &&
         (owns_memory || buffer->deallocator == ReleaseAdopted) && std::strstr(ClassOf(buffer), "TF_ManagedBuffer");
}

bool KnowsTensors() {
  static const bool knows = [] {
    alignas(64) static float elements[5];
    const int64_t size = 5;
    const Owned<TF_Tensor> lent(tf::NewTensor(1, &size, 1, elements, sizeof(elements), ReleaseAdopted, nullptr));
    return HasLayout(lent.get(), false) && HasLayout(NewTensor(1, {size}).get(), true);
  }();
  return knows;
}

// A ResourceHandle ends in a counted reference to its resource, which is null in a handle that goes by name.
const void* const* ResourceOf(const TF_Tensor* handle) {
  const char* end = static_cast<const char*>(tf::TensorData(handle)) + tf::TensorByteSize(handle);
  return reinterpret_cast<const void* const* const*>(end)[-1];
}

}  // namespace

const void* BufferOf(const TF_Tensor* tensor) { return KnowsTensors() ? InterfaceOf(tensor)->buffer : nullptr; }

bool MayChangeInPlace(const TF_Tensor* tensor) {
  const auto buffer = static_cast<const Buffer*>(BufferOf(tensor));
  if (!buffer) return true;
  const char* name = ClassOf(buffer);
  if (std::strstr(name, "TF_ManagedBuffer")) return !buffer->owns_memory && buffer->deallocator != ReleaseAdopted;
  return !std::strstr(name, "6BufferI") && !std::strstr(name, "XlaTensorBuffer");  // TensorFlow's own, and XLA's.
}

const void* const* BufferSlotOf(const TF_Tensor* handle) {
  const auto variable = buffer_word_in_variable ? ResourceOf(handle) : nullptr;
  return variable && !std::strcmp(ClassOf(variable), "N10tensorflow3VarE") ? variable + buffer_word_in_variable : nullptr;
}

bool LearnVariableLayout(const TF_Tensor* handle, const TF_Tensor* value) {
  const void* const* variable = ResourceOf(handle);
  const void* buffer = BufferOf(value);
  for (size_t word = 1; buffer && word < kMostWordsInVariable && Readable(variable + word, sizeof(void*)); ++word) {
    if (variable[word] != buffer) continue;
    buffer_word_in_variable = word;
    return BufferSlotOf(handle) != nullptr;
  }
  return false;
}

TFBRIDGE_EXPORT int tfbridge_knows_tensors() { return KnowsTensors(); }

TFBRIDGE_EXPORT int tfbridge_may_change_in_place(const TF_Tensor* tensor) { return MayChangeInPlace(tensor); }

}  // namespace tfbridge
