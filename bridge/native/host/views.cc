#include "views.h"

#include <map>
#include <mutex>
#include <set>

#include "../core/forks.h"
#include "../engines/values.h"
#include "internals.h"

namespace tfbridge {
namespace {

// Never freed: arrays may outlive static objects.
struct Table {
  std::mutex mutex;  // No watch may be destroyed under it.
  std::multiset<const void*> views;
  std::set<std::pair<const void*, const void*>> earlier_views;  // A buffer, and its data.
  std::map<const void*, std::weak_ptr<Watch>> watches;          // By their first byte. Buffers do not overlap.
};
Table& table = *new Table;
const bool fork_safe = HoldAcrossForks(table.mutex);

}  // namespace

Watch::Watch(const TF_Tensor* tensor)
    : held_(Hold(tensor)),
      data_(static_cast<char*>(tf::TensorData(tensor))),
      end_(data_ + tf::TensorByteSize(tensor)) {}

Watch::~Watch() {
  std::lock_guard lock(table.mutex);
  const auto at = table.watches.find(data_);
  if (at != table.watches.end() && at->second.expired()) table.watches.erase(at);
}

std::shared_ptr<const Watch> Watch::Of(const TF_Tensor* tensor) {
  const auto made = std::make_shared<Watch>(tensor);
  std::shared_ptr<Watch> known;
  std::lock_guard lock(table.mutex);
  auto& entry = table.watches[made->data_];
  if ((known = entry.lock())) {
    const bool same = !known->written_ && (!known->copy_ || SameBytes(known->copy_.get(), known->held_.get()));
    if (same) return known;
    known->written_ = true;
  }
  entry = made;
  made->AddViews(std::distance(table.views.lower_bound(made->data_), table.views.lower_bound(made->end_)) +
                 table.earlier_views.count({BufferOf(tensor), made->data_}));
  return made;
}

std::shared_ptr<Watch> Watch::Around(const void* address) {
  const auto after = table.watches.upper_bound(address);
  return after == table.watches.begin() ? nullptr : std::prev(after)->second.lock();
}

void Watch::AddViews(int64_t count) {
  views_ += count;
  if (views_ && !copy_ && !written_) {
    steady_ = false;
    try {
      copy_ = Duplicate(held_.get());
    } catch (const std::bad_alloc&) {
      written_ = true;
    }
  } else if (!views_ && copy_) {
    if (!SameBytes(copy_.get(), held_.get())) written_ = true;
    copy_.reset();
    steady_ = !written_;
  }
}

std::shared_ptr<const TF_Tensor> Watch::Copy() const {
  std::lock_guard lock(table.mutex);
  return copy_;
}

bool Watch::Compare() const {
  const auto copy = Copy();
  if (copy && !written_ && !SameBytes(copy.get(), held_.get())) written_ = true, steady_ = false;
  return !written_;
}

void OpenView(const void* data) {
  std::shared_ptr<Watch> watch;
  std::lock_guard lock(table.mutex);
  table.views.insert(data);
  if (!(watch = Watch::Around(data)) || data >= watch->end_) return;
  ++watch->openings_;
  watch->AddViews(1);
}

void CloseView(const void* data) {
  std::shared_ptr<Watch> watch;
  std::lock_guard lock(table.mutex);
  table.views.erase(table.views.find(data));
  if ((watch = Watch::Around(data)) && data < watch->end_) watch->AddViews(-1);
}

void NoteEarlierView(const void* buffer, const void* data) {
  std::lock_guard lock(table.mutex);
  table.earlier_views.emplace(buffer, data);
}

}  // namespace tfbridge
