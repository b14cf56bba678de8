// One call from XLA: its buffers, checked before any is read, and its threads.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <exception>
#include <initializer_list>
#include <memory>
#include <mutex>
#include <stdexcept>
#include <thread>
#include <type_traits>
#include <vector>

#ifdef __linux__
#include <sys/mman.h>
#endif

#include "xla/ffi/api/ffi.h"

namespace bshmm {

namespace ffi = xla::ffi;
using Index = std::int64_t;

constexpr int kMissing = -128;
constexpr Index kAny = -1;

inline void require(bool holds, const char* rule) {
  if (!holds) throw std::invalid_argument(rule);
}

// First touching a fresh array in small pages takes longer than the arithmetic done in it.
inline void prefer_huge_pages([[maybe_unused]] void* data, [[maybe_unused]] std::size_t bytes) {
#ifdef MADV_HUGEPAGE
  constexpr std::size_t kPage = 4096, kHugePage = 2 << 20;
  if (bytes >= 2 * kHugePage && std::align(kPage, kPage, data, bytes)) {
    madvise(data, bytes / kPage * kPage, MADV_HUGEPAGE);
  }
#endif
}

// Where huge pages are not to be had, mapping a stretch at once is cheaper than a fault a page.
inline void map_pages([[maybe_unused]] void* data, [[maybe_unused]] std::size_t bytes) {
#ifdef MADV_POPULATE_WRITE
  constexpr std::size_t kPage = 4096;
  if (bytes >= 16 * kPage && std::align(kPage, kPage, data, bytes)) {
    madvise(data, bytes / kPage * kPage, MADV_POPULATE_WRITE);
  }
#endif
}

// Working memory that only grows, and is not initialised.
template <class T>
class Scratch {
 public:
  T* reserve(Index size) {
    if (size > size_) {
      data_.reset(new T[size]);
      size_ = size;
      prefer_huge_pages(data_.get(), size * sizeof(T));
    }
    return data_.get();
  }

 private:
  std::unique_ptr<T[]> data_;
  Index size_ = 0;
};

// A buffer with the call's batch axes first. An axis of size 1 is shared by the batch.
class Operand {
 public:
  Operand(const ffi::AnyBuffer& buffer, const std::vector<Index>& batch,
          std::initializer_list<Index> shape)
      : data_(static_cast<char*>(buffer.untyped_data())), type_(buffer.element_type()) {
    const auto dims = buffer.dimensions();
    require(dims.size() == batch.size() + shape.size(), "an operand has the wrong rank");
    shape_.assign(dims.begin() + batch.size(), dims.end());
    Index stride = static_cast<Index>(ffi::ByteWidth(type_));
    for (const Index size : shape_) stride *= size;
    present_ = stride > 0;
    require(
        !present_ || std::equal(shape.begin(), shape.end(), shape_.begin(),
                                [](Index want, Index is) { return want == kAny || want == is; }),
        "an operand has the wrong shape");
    Index period = 1;
    for (auto axis = batch.size(); axis-- > 0; period *= batch[axis]) {
      require(dims[axis] == 1 || dims[axis] == batch[axis], "an operand has the wrong batch");
      if (dims[axis] > 1) axes_.push_back({period, dims[axis], stride});
      stride *= dims[axis];
    }
  }

  // An operand without elements stands for an absent one.
  explicit operator bool() const { return present_; }
  Index size(int axis) const { return shape_.at(axis); }
  bool is(ffi::DataType type) const { return type_ == type; }

  template <class T>
  T* row(Index row) const {
    if (!present_) return nullptr;
    Index offset = 0;
    for (const Axis& axis : axes_) {
      const Index index = axis.period == 1 ? row : row / axis.period;
      offset += (index < axis.size ? index : index % axis.size) * axis.stride;
    }
    return reinterpret_cast<T*>(data_ + offset);
  }

 private:
  struct Axis {
    Index period, size, stride;
  };
  char* data_;
  ffi::DataType type_;
  bool present_;
  std::vector<Index> shape_;
  std::vector<Axis> axes_;
};

template <class T>
constexpr ffi::DataType kTypeOf = std::is_same_v<T, float>           ? ffi::F32
                                  : std::is_same_v<T, double>        ? ffi::F64
                                  : std::is_same_v<T, bool>          ? ffi::PRED
                                  : std::is_same_v<T, std::int8_t>   ? ffi::S8
                                  : std::is_same_v<T, std::uint32_t> ? ffi::U32
                                                                     : ffi::S32;

template <class T>
struct Array : Operand {
  explicit Array(const Operand& operand) : Operand(operand) {
    require(!*this || is(kTypeOf<T>), "an operand has the wrong type");
  }
  T* operator[](Index index) const { return row<T>(index); }
  const Array& needed() const {
    require(static_cast<bool>(*this), "an operand is empty");
    return *this;
  }
};

// One sequence of symbols or states, of either width. Both pointers are null if it is absent.
struct Codes {
  std::int8_t* narrow = nullptr;
  std::int32_t* wide = nullptr;

  explicit operator bool() const { return narrow != nullptr || wide != nullptr; }
  int operator[](Index site) const { return narrow ? narrow[site] : wide[site]; }
  template <class Use>
  void visit(Use use) const {
    if (narrow) use(narrow);
    if (wide) use(wide);
  }
  void set(Index site, int code) const {
    visit([&](auto* codes) { codes[site] = static_cast<std::decay_t<decltype(*codes)>>(code); });
  }
  void clear(Index begin, Index end) const {
    visit([&](auto* codes) { std::fill(codes + begin, codes + end, kMissing); });
  }
};

inline bool is_code(int code, Index count) {
  return (code >= 0 && code < count) || code == kMissing;
}

struct CodeArray : Operand {
  explicit CodeArray(const Operand& operand) : Operand(operand) {
    require(!*this || is(ffi::S8) || is(ffi::S32), "codes are int8 or int32");
  }
  Codes operator[](Index index) const {
    if (is(ffi::S8)) return {row<std::int8_t>(index), nullptr};
    return {nullptr, row<std::int32_t>(index)};
  }
  const CodeArray& needed() const {
    require(static_cast<bool>(*this), "codes are missing");
    return *this;
  }
};

// Hands out the operands in order. The last result is a flag for each sequence of the batch.
class Call {
 public:
  Call(ffi::ThreadPool pool, ffi::RemainingArgs arguments, ffi::RemainingRets results)
      : pool_(pool), arguments_(arguments), results_(results), ok_(flags()) {}

  Index rows() const { return rows_; }
  bool& ok(Index row) const { return *ok_[row]; }

  bool has_doubles() const {
    const auto first = arguments_.get<ffi::AnyBuffer>(0);
    return first.has_value() && first->element_type() == ffi::F64;
  }

  Operand argument(std::initializer_list<Index> shape) {
    const auto buffer = arguments_.get<ffi::AnyBuffer>(next_argument_++);
    require(buffer.has_value(), "an argument is missing");
    return {*buffer, batch_, shape};
  }

  Operand result(std::initializer_list<Index> shape) {
    const ffi::AnyBuffer buffer = result_buffer(next_result_++);
    const Operand operand(buffer, batch_, shape);
    require(std::equal(batch_.begin(), batch_.end(), buffer.dimensions().begin()),
            "a result has the wrong batch");
    prefer_huge_pages(buffer.untyped_data(), buffer.size_bytes());
    return operand;
  }

  // Runs `work(state, item)` for each item, where each thread has a `State` of its own.
  // `cost` is roughly the number of operations in all, since waking a thread takes time too.
  template <class State, class Work>
  void in_parallel(Index items, Index cost, Work work) {
    struct Shared {
      std::atomic<Index> next{0}, done{0};
      std::once_flag failed;
      std::exception_ptr error;
    };
    const auto shared = std::make_shared<Shared>();
    // A thread that starts late finds no item left, and so never touches `work`.
    const auto drain = [shared, items, task = &work] {
      State state;
      for (Index item; (item = shared->next++) < items; ++shared->done) {
        try {
          (*task)(state, item);
        } catch (...) {
          std::call_once(shared->failed, [&] { shared->error = std::current_exception(); });
        }
      }
    };
    const Index threads = std::min({items, Index{pool_.num_threads()}, 1 + cost / kCostOfAThread});
    for (Index thread = 1; thread < threads; ++thread) pool_.Schedule([drain] { drain(); });
    drain();
    while (shared->done < items) std::this_thread::yield();
    if (shared->error) std::rethrow_exception(shared->error);
  }

  Index threads() const { return pool_.num_threads(); }

 private:
  static constexpr Index kCostOfAThread = 1 << 16;

  ffi::AnyBuffer result_buffer(std::size_t index) const {
    auto buffer = results_.get<ffi::AnyBuffer>(index);
    require(buffer.has_value(), "a result is missing");
    return **buffer;
  }

  Array<bool> flags() {
    const ffi::AnyBuffer last = result_buffer(results_.size() - 1);
    batch_.assign(last.dimensions().begin(), last.dimensions().end());
    rows_ = static_cast<Index>(last.element_count());
    const Array<bool> ok(Operand(last, batch_, {}));
    std::fill_n(static_cast<bool*>(last.untyped_data()), rows_, true);
    return ok;
  }

  ffi::ThreadPool pool_;
  ffi::RemainingArgs arguments_;
  ffi::RemainingRets results_;
  std::size_t next_argument_ = 0, next_result_ = 0;
  std::vector<Index> batch_;
  Index rows_ = 0;
  Array<bool> ok_;
};

// Calls `use` with the number of states as a constant if it is small, and else with 0.
template <class Use>
void with_states(Index states, Use use) {
  if (states == 2) return use(std::integral_constant<int, 2>{});
  if (states == 3) return use(std::integral_constant<int, 3>{});
  if (states == 4) return use(std::integral_constant<int, 4>{});
  use(std::integral_constant<int, 0>{});
}

template <class Use>
void with_two_states(Index states, Use use) {
  states == 2 ? use(std::integral_constant<int, 2>{}) : use(std::integral_constant<int, 0>{});
}

// PerState<T, 4> lives in registers, and PerState<T, 0> on the heap.
template <class T, int Size>
struct PerState {
  explicit PerState(Index /*size*/) {}
  T& operator[](Index k) { return values[k]; }
  const T& operator[](Index k) const { return values[k]; }
  T values[Size]{};
};

template <class T>
struct PerState<T, 0> : std::vector<T> {
  explicit PerState(Index size) : std::vector<T>(size) {}
};

}  // namespace bshmm
