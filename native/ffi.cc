#include "ffi.h"

#include <algorithm>
#include <atomic>
#include <memory>
#include <numeric>
#include <thread>

namespace tolman {
namespace {

constexpr Size kWorkForAThread = 3'000'000;

Buffer as_floats(void* untyped) {
  const auto* buffer = static_cast<const XLA_FFI_Buffer*>(untyped);
  require(buffer->dtype == XLA_FFI_DataType_F32, "A kernel was given an array that is not float32.");
  return {static_cast<float*>(buffer->data), buffer->rank, buffer->dims};
}

// The caller works too, and waits only for tasks that have begun. So a busy pool costs nothing, and
// a thread that arrives late finds none left.
struct Tasks {
  const std::function<void(Size)>* task;
  Size count;
  std::atomic<Size> next{0}, finished{0};

  void work() {
    for (Size index; (index = next++) < count; ++finished) (*task)(index);
  }
};

void help(void* tasks) {
  const std::unique_ptr<std::shared_ptr<Tasks>> owned(static_cast<std::shared_ptr<Tasks>*>(tasks));
  (*owned)->work();
}

bool failed(const XLA_FFI_Api* api, XLA_FFI_Error* error) {
  XLA_FFI_Error_Destroy_Args args = {XLA_FFI_Error_Destroy_Args_STRUCT_SIZE, nullptr, error};
  if (error) api->XLA_FFI_Error_Destroy(&args);
  return error;
}

}  // namespace

Size Buffer::size() const { return std::accumulate(shape, shape + rank, Size{1}, std::multiplies<>()); }

Matrix Buffer::matrix() const {
  require(rank == 2, "A kernel expected a matrix.");
  return Matrix::dense(data, shape[0], shape[1]);
}

Buffer Call::argument(Size index) const {
  require(index < arguments(), "A kernel was given too few arguments.");
  return as_floats(frame_->args.args[index]);
}

Buffer Call::result(Size index) const {
  require(index < results(), "A kernel was given too few results.");
  return as_floats(frame_->rets.rets[index]);
}

bool Call::flag(std::string_view name) const {
  const XLA_FFI_Attrs& all = frame_->attrs;
  for (Size i = 0; i < all.size; ++i)
    if (name == std::string_view(all.names[i]->ptr, all.names[i]->len))
      return *static_cast<const bool*>(static_cast<const XLA_FFI_Scalar*>(all.attrs[i])->value);
  throw std::invalid_argument("A kernel lacks one of its attributes.");
}

void Call::for_each(Size count, Size work, const std::function<void(Size)>& task) const {
  const XLA_FFI_Api* api = frame_->api;
  Size threads = 1;
  XLA_FFI_ThreadPool_NumThreads_Args pool = {
      XLA_FFI_ThreadPool_NumThreads_Args_STRUCT_SIZE, nullptr, frame_->ctx, &threads};
  if (work >= 2 * kWorkForAThread) failed(api, api->XLA_FFI_ThreadPool_NumThreads(&pool));
  const auto tasks = std::make_shared<Tasks>();
  tasks->task = &task, tasks->count = count;
  for (Size i = 1; i < std::min({threads, count, work / kWorkForAThread}); ++i) {
    auto* share = new std::shared_ptr<Tasks>(tasks);
    XLA_FFI_ThreadPool_Schedule_Args args = {
        XLA_FFI_ThreadPool_Schedule_Args_STRUCT_SIZE, nullptr, frame_->ctx, help, share};
    if (failed(api, api->XLA_FFI_ThreadPool_Schedule(&args))) delete share;
  }
  tasks->work();
  while (tasks->finished < count) std::this_thread::yield();
}

XLA_FFI_Error* handle(XLA_FFI_CallFrame* frame, void (*kernel)(const Call&)) {
  if (auto* extension = frame->extension_start; extension && extension->type == XLA_FFI_Extension_Metadata) {
    // This is the version of the oldest JAX that Tolman admits, whichever header it is built with.
    XLA_FFI_Metadata* metadata = reinterpret_cast<XLA_FFI_Metadata_Extension*>(extension)->metadata;
    metadata->api_version.major_version = 0, metadata->api_version.minor_version = 3;
    metadata->traits = 0;
    return nullptr;
  }
  try {
    kernel(Call(frame));
    return nullptr;
  } catch (const std::exception& error) {
    XLA_FFI_Error_Create_Args args = {
        XLA_FFI_Error_Create_Args_STRUCT_SIZE, nullptr, error.what(), XLA_FFI_Error_Code_INTERNAL};
    return frame->api->XLA_FFI_Error_Create(&args);
  }
}

}  // namespace tolman
