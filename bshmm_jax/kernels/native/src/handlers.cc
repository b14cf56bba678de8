// The library's entry points. Python loads them with ctypes, so it needs no extension module.

#include <new>
#include <string_view>

#include "planning.h"
#include "posterior.h"
#include "posterior_paths.h"
#include "ranking.h"
#include "ties.h"
#include "viterbi.h"

namespace bshmm {
namespace {

template <class T>
void run(Call& call, std::string_view operation, bool flag) {
  if (operation == "viterbi") return viterbi<T>(call, flag);
  if (operation == "draw_best_path") return draw_best_path<T>(call, flag);
  if (operation == "draw_path") return draw_paths<T>(call);
  if (operation == "log_best_paths") return log_best_paths<T>(call, flag);
  if (operation == "best_paths_left") return best_paths_left<T>(call, flag);
  if (operation == "path_entropy") return path_entropy<T>(call);
  if (operation == "messages") return messages<T>(call, flag, false);
  if (operation == "log_marginals") return messages<T>(call, false, true);
  if (operation == "message_changes") return tangents<T>(call, flag, false);
  if (operation == "weight_cotangents") return tangents<T>(call, flag, true);
  if (operation == "filter") return posterior<T>(call, true, false);
  if (operation == "smooth") return posterior<T>(call, false, flag);
  if (operation == "label_gains") return label_gains<T>(call, flag);
  if (operation == "sitewise_gains") return sitewise_gains<T>(call);
  if (operation == "horizons") return horizons<T>(call, flag);
  if (operation == "onward_gains") return onward_gains<T>(call, flag);
  if (operation == "priced_batch") return priced_batch<T>(call);
  if (operation == "losses") return losses<T>(call);
  if (operation == "links") return links<T>(call);
  if (operation == "discounted") return discounted<T>(call);
  if (operation == "best_sites") return best_sites<T>(call);
  if (operation == "draw_flips") return draw_flips(call, flag);
  if (operation == "draw_states") return draw_states<T>(call);
  require(operation == "threads", "no such operation");
  *Array<std::int32_t>(call.result({})).needed()[0] = static_cast<std::int32_t>(call.threads());
}

ffi::Error dispatch(ffi::ThreadPool pool, ffi::RemainingArgs arguments, ffi::RemainingRets results,
                    std::string_view operation, bool flag) {
  try {
    Call call(pool, arguments, results);
    if (call.rows() > 0) (call.has_doubles() ? run<double> : run<float>)(call, operation, flag);
    return ffi::Error::Success();
  } catch (const std::bad_alloc&) {
    return {ffi::ErrorCode::kResourceExhausted, "out of memory in a native kernel"};
  } catch (const std::exception& error) {
    return ffi::Error::InvalidArgument(error.what());
  }
}

}  // namespace
}  // namespace bshmm

#pragma GCC visibility push(default)

XLA_FFI_DEFINE_HANDLER_SYMBOL(bshmm_kernel, bshmm::dispatch,
                              xla::ffi::Ffi::Bind()
                                  .Ctx<xla::ffi::ThreadPool>()
                                  .RemainingArgs()
                                  .RemainingRets()
                                  .Attr<std::string_view>("operation")
                                  .Attr<bool>("flag"));

extern "C" int bshmm_has_avx2() {
#ifdef __x86_64__
  return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
#else
  return 0;
#endif
}

#pragma GCC visibility pop
