// Notices writes into TensorFlow's memory that go round its rule of copying a tensor that somebody else holds.
#pragma once

#include <atomic>

#include "../core/api.h"

namespace tfbridge {

// From the first call to the second, the memory at this address may be written through an array, a DLPack capsule or
// an in-place op. The tensor must live that long.
void OpenView(const void* data);
void CloseView(const void* data);

// A view that is older than our hooks, so that its end will not be seen.
void NoteEarlierView(const void* buffer, const void* data);

// Holds a tensor in TensorFlow's own memory. While a view of it is open, it keeps a copy to compare with.
class Watch {
 public:
  static std::shared_ptr<const Watch> Of(const TF_Tensor* tensor);  // Shared by all who watch the same value.
  explicit Watch(const TF_Tensor* tensor);
  ~Watch();

  bool steady() const { return steady_; }  // It is unchanged, and no view is open.
  bool Unchanged() const { return steady_ || Compare(); }
  const void* data() const { return data_; }
  int64_t openings() const { return openings_; }  // How many views have been opened since the watch began.

  // The value that is watched, in memory that no view reaches; or null if no view is open.
  std::shared_ptr<const TF_Tensor> Copy() const;

 private:
  friend void OpenView(const void*);
  friend void CloseView(const void*);

  static std::shared_ptr<Watch> Around(const void* address);
  void AddViews(int64_t count);
  bool Compare() const;

  const Owned<TF_Tensor> held_;
  const char *const data_, *const end_;
  std::atomic<int64_t> openings_{0};
  mutable std::atomic<bool> steady_{true}, written_{false};
  int64_t views_ = 0;  // This and the copy are guarded by the table's mutex.
  std::shared_ptr<const TF_Tensor> copy_;
};

}  // namespace tfbridge
