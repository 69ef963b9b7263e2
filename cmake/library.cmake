# Defines futuretask::futuretask and futuretask::static.
#
# Cargo builds an archive. All but the API is then made local in it, so that it can be linked beside any other Rust
# library, and both of ours are made from the result.

file(STRINGS Cargo.toml least_rust REGEX "^rust-version = ")
string(REGEX MATCH "[0-9.]+" least_rust "${least_rust}")
find_program(FUTURETASK_CARGO cargo HINTS "$ENV{HOME}/.cargo/bin")
execute_process(COMMAND "${FUTURETASK_CARGO}" --version OUTPUT_VARIABLE rust ERROR_QUIET)
string(REGEX MATCH "[0-9]+\\.[0-9]+" rust "${rust}")
if(NOT rust OR rust VERSION_LESS least_rust)
  message(FATAL_ERROR "futuretask needs Rust ${least_rust} or newer: see https://rustup.rs")
endif()

set(FUTURETASK_RUST_TARGET "" CACHE STRING "Rust's name for the target, when cross-compiling")
set(cargo_dir "${PROJECT_BINARY_DIR}/cargo")
set(archive "${cargo_dir}/${FUTURETASK_RUST_TARGET}/release/libfuturetask.a")
set(object "${PROJECT_BINARY_DIR}/futuretask.o")
file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/*)
file(STRINGS include/futuretask.h declarations REGEX "^[^ #/].*[ *](pool|future)_[a-z_]+\\(")
string(REGEX MATCHALL "(pool|future)_[a-z_]+\\(" roots "${declarations}")
list(TRANSFORM roots REPLACE "(.*)\\(" "--undefined=\\1")

add_custom_command(
  OUTPUT "${object}"
  COMMAND "${FUTURETASK_CARGO}" rustc --release --locked --quiet --lib --crate-type staticlib --target-dir "${cargo_dir}"
          "$<$<BOOL:${FUTURETASK_RUST_TARGET}>:--target=${FUTURETASK_RUST_TARGET}>"
  COMMAND "${CMAKE_LINKER}" -r --gc-sections --force-group-allocation ${roots} "${archive}" -o "${object}"
  COMMAND "${CMAKE_OBJCOPY}" --wildcard "--keep-global-symbol=pool_*" "--keep-global-symbol=future_*"
          --remove-section=.llvmbc --remove-section=.llvmcmd --strip-debug "${object}"
  DEPENDS ${sources} Cargo.toml Cargo.lock build.rs
  WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}"
  COMMENT "Building futuretask with cargo"
  COMMAND_EXPAND_LISTS VERBATIM)
# Without one owner, two libraries would run that command at once.
add_custom_target(futuretask_object DEPENDS "${object}")

add_library(futuretask SHARED "${object}")
add_library(futuretask_static STATIC "${object}")
add_library(futuretask::futuretask ALIAS futuretask)
add_library(futuretask::static ALIAS futuretask_static)
set_target_properties(futuretask PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR})
set_target_properties(futuretask_static PROPERTIES EXPORT_NAME static OUTPUT_NAME futuretask)
# Threads that have called the library run its code when they exit, so dlclose must not unmap it.
target_link_options(futuretask PRIVATE LINKER:-z,nodelete LINKER:--gc-sections LINKER:--as-needed LINKER:--no-undefined)
foreach(library futuretask futuretask_static)
  add_dependencies(${library} futuretask_object)
  set_target_properties(${library} PROPERTIES LINKER_LANGUAGE C)
  target_link_libraries(${library} PRIVATE pthread dl m)
  target_include_directories(${library} INTERFACE "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>")
endforeach()
