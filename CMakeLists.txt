# Builds the native CPU kernels. Without a working compiler it builds nothing, and the scans run.
cmake_minimum_required(VERSION 3.20)
project(bshmm_jax LANGUAGES NONE)

include(CheckLanguage)
check_language(CXX)
if(CMAKE_CXX_COMPILER)
  enable_language(CXX)
  include(CheckCXXSourceCompiles)
  set(CMAKE_CXX_STANDARD 17)
  check_cxx_source_compiles(
    "#include <string_view>
     typedef float V __attribute__((vector_size(16)));
     int main() { V x{}; return __builtin_convertvector(x < 1 ? x : -x, V)[0] > 0; }"
    COMPILER_SERVES)
endif()
if(NOT COMPILER_SERVES)
  message(WARNING "No working GCC or Clang was found, so the native back end is left out.")
  return()
endif()

find_package(Python REQUIRED COMPONENTS Interpreter)
execute_process(
  COMMAND "${Python_EXECUTABLE}" -c "import jaxlib; print(jaxlib.__path__[0] + '/include')"
  OUTPUT_VARIABLE xla_headers OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)

# A library for each instruction set: in one, the linker could mix up their inline functions.
function(add_kernels name)
  add_library(${name} MODULE bshmm_jax/kernels/native/src/handlers.cc)
  target_include_directories(${name} SYSTEM PRIVATE "${xla_headers}")
  target_compile_options(${name} PRIVATE -Wall -Wextra -fno-math-errno -fno-trapping-math ${ARGN})
  set_target_properties(${name} PROPERTIES PREFIX lib SUFFIX .so CXX_VISIBILITY_PRESET hidden)
  install(TARGETS ${name} DESTINATION bshmm_jax/kernels/native)
endfunction()

add_kernels(baseline)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  add_kernels(avx2 -mavx2 -mfma)
endif()
